/* Holds a kernel's output against float64 on the same quantized operands. */
#ifndef FP4_KERNELS_CHECK_JUDGE_H
#define FP4_KERNELS_CHECK_JUDGE_H

#include "kernels/problem.h"
#include "quant/error.h"
#include "quant/reference.h"

/* The verdict on one group, so far. Start it zeroed, with the first two fields set. */
typedef struct {
    const fp4_problem *problem;
    double epsilon;
    double error_squares, allowed_squares;
    bool has_stray; /* one element is so far off that a norm over many must not hide it */
    int64_t stray_row, stray_column;
    double stray_got, stray_wanted;
} fp4_judge;

/* A bias counts as one more term of a sum. */
static inline fp4_dot fp4_with_bias(fp4_dot product, float bias)
{
    const fp4_dot sum = {product.value + bias, product.magnitude + fabsf(bias)};
    return sum;
}

/* `products` has the reference's product for each side. */
void fp4_judge_add(fp4_judge *judge, const fp4_dot *products, double got, int64_t row,
                   int64_t column);

/* Adds another judge's outputs, which come later. */
void fp4_judge_join(fp4_judge *judge, const fp4_judge *later);

/* The error as a share of the bound; above 1, or NaN, is a failure. */
double fp4_judge_share(const fp4_judge *judge);

/* FP4_ERR_DEVICE unless the group is within the bound. */
fp4_status fp4_judge_verdict(const fp4_judge *judge, int group, fp4_error *err);

#endif
