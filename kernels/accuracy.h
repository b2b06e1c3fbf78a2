/* Measures on the device how far quantized values are from unquantized ones. */
#ifndef FP4_KERNELS_ACCURACY_H
#define FP4_KERNELS_ACCURACY_H

#include "kernels/pool.h"

/* Computes the problem on its bf16 operands into fp32 device memory from `pool`. */
fp4_status fp4_unquantized_output(const fp4_problem *problem, fp4_pool *pool, float **exact,
                                  fp4_error *err);

/* power[group]: the error of `output`, which has the problem's type. */
fp4_status fp4_output_power(const fp4_device *device, const fp4_problem *problem,
                            const float *exact, const void *output, fp4_power *power,
                            fp4_error *err);

/* power[matrix]: the error that quantizing the operand adds. */
fp4_status fp4_operand_power(const fp4_device *device, const fp4_operand *operand,
                             fp4_format format, fp4_power *power, fp4_error *err);

#endif
