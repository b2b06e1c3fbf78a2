/* A GPTQ problem: matrices that multiply the same tokens, and so share a Hessian. Their codes are
 * chosen so that the products are close, and not the weights. docs/recipes.md has the method. */
#ifndef FP4_KERNELS_FITTING_H
#define FP4_KERNELS_FITTING_H

#include "kernels/matrix.h"
#include "quant/gptq.h"
#include "quant/types.h"

/* A Hessian of this many columns takes 64 GiB. */
enum { FP4_MOST_FITTED_COLUMNS = 1 << 17 };

typedef struct {
    fp4_matrix from, to; /* bf16 values, and the codes and scales to fill in */
    float tensor_scale;
} fp4_fitted_matrix;

/* The list is on the host, and its matrices in device memory. */
typedef struct {
    fp4_matrix tokens;
    const fp4_fitted_matrix *matrices;
    int count;
    fp4_bf16 token_amax; /* no token has NaN or Inf */
    uint32_t fallbacks;  /* gets FP4_FIT_ bits ORed in */
} fp4_fitting;

#endif
