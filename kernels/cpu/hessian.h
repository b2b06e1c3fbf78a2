/* What GPTQ needs of the tokens: the order of the columns, and the factors of their Hessian. */
#ifndef FP4_KERNELS_CPU_HESSIAN_H
#define FP4_KERNELS_CPU_HESSIAN_H

#include "kernels/cpu/cpu.h"

/* Free the Hessian either way. */
fp4_status fp4_hessian_factor(fp4_queue *queue, fp4_fitting *fitting, fp4_hessian *hessian,
                              fp4_error *err);
void fp4_hessian_free(fp4_hessian *hessian);

#endif
