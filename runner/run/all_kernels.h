/* The rows of `--kernel all`. */
#ifndef FP4_RUNNER_RUN_ALL_KERNELS_H
#define FP4_RUNNER_RUN_ALL_KERNELS_H

#include "runner/plan/plan.h"

/* An fp4_kernel_lister whose context is the device. It goes by shapes and formats alone. */
const char *fp4_kernel_that_fits(const void *device, const fp4_item *item, int index);

#endif
