/* Error figures. */
#ifndef FP4_QUANT_METRICS_H
#define FP4_QUANT_METRICS_H

#include "quant/number.h"

/* Sums over exact values x and what was got for them, y. All are doubles, so that they add alike.
 */
typedef struct {
    double signal, noise, cross, got; /* of x^2, (y - x)^2, x y and y^2 */
    double largest;                   /* |y - x| */
    double values, clipped, blocks, flushed;
} fp4_errors;

FP4_HOST_DEVICE void fp4_errors_merge(fp4_errors *sum, const fp4_errors *part)
{
    sum->signal += part->signal, sum->noise += part->noise;
    sum->cross += part->cross, sum->got += part->got;
    sum->largest = part->largest > sum->largest ? part->largest : sum->largest;
    sum->values += part->values, sum->clipped += part->clipped;
    sum->blocks += part->blocks, sum->flushed += part->flushed;
}

FP4_HOST_DEVICE void fp4_errors_add(fp4_errors *sum, double x, double y)
{
    const double error = fabs(y - x);
    sum->signal += x * x, sum->noise += error * error;
    sum->cross += x * y, sum->got += y * y;
    sum->largest = error > sum->largest ? error : sum->largest;
    sum->values++;
}

/* Infinite for an exact result, and NaN where there is neither signal nor noise. */
static inline double fp4_sqnr_db(const fp4_errors *errors)
{
    return 10 * log10(errors->signal / errors->noise);
}

/* How many of the values are Inf or NaN. */
static inline int64_t fp4_count_overflows(const void *values, int64_t count, fp4_type type)
{
    const uint16_t inf = type == FP4_BF16 ? FP4_BF16_INF : FP4_FP16_INF;
    int64_t found = 0;
    if (type == FP4_FP32)
        for (int64_t i = 0; i < count; i++) found += !isfinite(((const float *)values)[i]);
    else
        for (int64_t i = 0; i < count; i++) found += (((const uint16_t *)values)[i] & inf) == inf;
    return found;
}

#endif
