/* One GEMM of a case on one kernel, with all the memory that it needs. */
#ifndef FP4_KERNELS_CHECK_INSTANCE_H
#define FP4_KERNELS_CHECK_INSTANCE_H

#include "kernels/check/case.h"

/* A case under one pair of recipes. Do not move it. */
typedef struct {
    const fp4_case_data *data;
    fp4_conversion inputs, weights;
    fp4_gemm_spec spec;
} fp4_quantized_case;

/* Close it whether or not this succeeds. */
fp4_status fp4_quantized_case_open(fp4_quantized_case *quantized, fp4_queue *queue,
                                   const fp4_case_data *data, fp4_rule inputs, fp4_rule weights,
                                   fp4_error *err);
void fp4_quantized_case_close(fp4_quantized_case *quantized);

/* NULL if the kernel takes it; otherwise why not. */
const char *fp4_case_refusal(const fp4_quantized_case *quantized, const fp4_kernel *kernel);

/* Do not move it. */
typedef struct {
    fp4_gemm gemm;
    fp4_gemm_args args; /* whose output is the caller's to set */
} fp4_instance;

/* Close it whether or not this succeeds. */
fp4_status fp4_instance_open(fp4_instance *instance, fp4_queue *queue,
                             fp4_quantized_case *quantized, const fp4_kernel *kernel, int variant,
                             fp4_error *err);

/* Packs the weights, and runs. It waits, and gives the tiling that was taken. */
fp4_status fp4_instance_run(const fp4_instance *instance, char tiling[48], fp4_error *err);

void fp4_instance_close(fp4_instance *instance);

#endif
