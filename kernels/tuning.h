/* A tuning file: the kernel and tiling that `fp4run tune` has found fastest for each of some GEMMs,
 * on one kind of device. docs/tuning.md has its form. */
#ifndef FP4_KERNELS_TUNING_H
#define FP4_KERNELS_TUNING_H

#include "kernels/gemm.h"

typedef struct fp4_tuning_choice {
    char gemm[128], kernel[32];
    int variant;
} fp4_tuning_choice;

typedef struct {
    char text[160];
} fp4_tuning_line;

/* A result's `tiling` begins with this if it is a tuning's. */
#define FP4_TUNED "tuned "

/* A file's first line, which names the version and the device. */
fp4_tuning_line fp4_tuning_heading(const fp4_device *device);

/* Gives the device the file's choices. FP4_ERR_INPUT if it is for another device or version. */
fp4_status fp4_read_tuning(const char *path, fp4_device *device, fp4_error *err);

/* Adds a choice to the device's, as their last. */
fp4_status fp4_add_choice(fp4_device *device, const fp4_tuning_choice *choice, fp4_error *err);

/* A choice that has only the words by which a started GEMM is known. */
fp4_tuning_choice fp4_choice_for(const fp4_gemm *gemm);

/* The last of its device's choices that is for that GEMM, or NULL. */
const fp4_tuning_choice *fp4_tuned_choice(const fp4_gemm *gemm);

#endif
