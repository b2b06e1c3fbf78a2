/* Error figures. */
#ifndef FP4_QUANT_METRICS_H
#define FP4_QUANT_METRICS_H

#include "quant/number.h"

/* Sums of squares: of the exact values, and of their errors. */
typedef struct {
    double signal, noise;
} fp4_power;

FP4_HOST_DEVICE void fp4_power_add(fp4_power *sum, double exact, double got)
{
    sum->signal += exact * exact;
    sum->noise += (got - exact) * (got - exact);
}

FP4_HOST_DEVICE void fp4_power_merge(fp4_power *sum, fp4_power part)
{
    sum->signal += part.signal;
    sum->noise += part.noise;
}

/* Infinite for an exact result, and NaN where there is neither signal nor noise. */
static inline double fp4_sqnr_db(fp4_power power)
{
    return 10 * log10(power.signal / power.noise);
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
