/* Finds the kernel and tiling with which a layer is fastest, one GEMM after the other. */
#ifndef FP4_RUNNER_MEASURE_TUNER_H
#define FP4_RUNNER_MEASURE_TUNER_H

#include "kernels/tuning.h"
#include "runner/run/pass.h"

typedef struct {
    fp4_tuning_choice choice;
    char tiling[48];
    double layer_us;
} fp4_candidate;

typedef struct {
    int tried; /* 0 if the device had a choice for the GEMM already */
    fp4_candidate untuned, tuned;
} fp4_tuned_gemm;

/* Adds a choice for each GEMM to `device`, which is the pass's own. Every candidate is held against
 * float64, and a wrong one is FP4_ERR_DEVICE. The pass must have been started. */
fp4_status fp4_tune_layer(fp4_pass *pass, fp4_device *device, bool cold, fp4_tuned_gemm found[2],
                          fp4_error *err);

#endif
