/* Takes samples of any work on a device, with the weights in the cache or not. */
#ifndef FP4_RUNNER_MEASURE_TIMING_H
#define FP4_RUNNER_MEASURE_TIMING_H

#include "kernels/gemm.h"

typedef struct {
    int warmup, repeats; /* no repeats: one plain run, timed as it happens */
    bool cold;           /* rotate over enough copies of the weights to miss the cache */
    bool sustained;
} fp4_timing;

typedef struct {
    double median, p5, p95;
} fp4_summary;

/* Percentiles, interpolated linearly. */
fp4_summary fp4_summarize(const double *samples, int count);

static inline int fp4_sample_count(const fp4_timing *timing)
{
    return timing->repeats > 0 ? timing->repeats : 1;
}

/* The work's `turns` are how many it needs to come round. */
fp4_status fp4_sample(fp4_queue *queue, fp4_timed work, const fp4_timing *timing,
                      double *samples_us, fp4_error *err);

/* The same with a few samples, for a step of which only the median is kept. */
fp4_timing fp4_brief_timing(const fp4_timing *timing);

/* Adds the median of a few samples to *us. */
fp4_status fp4_time_briefly(fp4_queue *queue, fp4_timed work, const fp4_timing *timing, double *us,
                            fp4_error *err);

/* The rest is about GEMMs with fixed sizes. These are the operations at the true sizes, and the
 * least traffic: quantized operands in and the output out, for groups that have rows. */
double fp4_gemm_flops(const fp4_gemm *gemm);
double fp4_gemm_bytes(const fp4_gemm *gemm);

/* Copies of a GEMM's weights, which launches take in turn. */
typedef struct {
    uint8_t *first;
    int64_t stride;
    int count;
} fp4_copies;

static inline uint8_t *fp4_copy_for(const fp4_copies *copies, int turn)
{
    return copies->first + turn % copies->count * copies->stride;
}

/* Fills copies[count] for GEMMs that run in a row, with as many copies each. Close the pool either
 * way. */
fp4_status fp4_copy_weights(const fp4_gemm_run *runs, int count, const fp4_timing *timing,
                            fp4_pool *pool, fp4_copies *copies, fp4_error *err);

#endif
