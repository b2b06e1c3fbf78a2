/* What GPTQ needs of the tokens: the order of the columns, and the factors of their Hessian. */
#ifndef FP4_KERNELS_CPU_HESSIAN_H
#define FP4_KERNELS_CPU_HESSIAN_H

#include "kernels/cpu/cpu.h"

/* With the columns in this order, the damped Hessian is L D L^T, where L has a unit diagonal. A row
 * of errors e then costs the sum over j of D[j] (e[j] + sum over i > j of e[i] L[i][j])^2. So the
 * places are rounded from the last to the first, and no inverse is needed. */
typedef struct {
    int k;           /* padded to whole blocks */
    int *columns;    /* [k]: the column at each place */
    float *feedback; /* [k][k]: L, below the diagonal */
    float *cost;     /* [k]: D */
} fp4_hessian;

/* Columns go by rising energy, and stay together in runs of `run`. Free the Hessian either way. */
fp4_status fp4_hessian_factor(fp4_queue *queue, fp4_fitting *fitting, int run, fp4_hessian *hessian,
                              fp4_error *err);
void fp4_hessian_free(fp4_hessian *hessian);

#endif
