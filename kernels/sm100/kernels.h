/* The kernels for B200, B300 and Thor: ours, and the libraries'. */
#ifndef FP4_KERNELS_SM100_KERNELS_H
#define FP4_KERNELS_SM100_KERNELS_H

#include "kernels/backend.h"

extern const fp4_kernel fp4_sm100_nvfp4, fp4_sm100_mxfp4;
extern const fp4_kernel fp4_cutlass_2sm, fp4_cutlass_1sm;
extern const fp4_kernel fp4_cublaslt_single, fp4_cublaslt_loop;

#endif
