/* Times a product's steps, and the vendor's unquantized product in the same way. */
#ifndef FP4_KERNELS_TIMING_H
#define FP4_KERNELS_TIMING_H

#include "kernels/product.h"

typedef struct {
    int warmup, repeats; /* no repeats: one plain run, timed as it happens */
    bool cold;           /* rotate over enough copies of the weights to miss the cache */
    bool sustained;
} fp4_timing;

typedef struct {
    double median, p5, p95;
} fp4_summary;

typedef struct {
    double weight_quantize_us, input_quantize_us; /* with the scan for the maxima */
    double input_and_gemm_us;                     /* the two back to back; NaN without repeats */
    fp4_summary gemm_us;
} fp4_times;

/* Percentiles, interpolated linearly. */
fp4_summary fp4_summarize(const double *samples, int count);

/* Runs and times every step, and leaves the last launch's result in the output. `samples_us` gets
 * the multiplication's samples: timing->repeats of them, and at least one. */
fp4_status fp4_time_product(const fp4_product *product, const fp4_timing *timing, fp4_times *times,
                            double *samples_us, fp4_error *err);

/* The median of a few samples of any work. Its `turns` are how many it needs to come round. */
fp4_status fp4_time_briefly(const fp4_device *device, fp4_timed work, const fp4_timing *timing,
                            double *us, fp4_error *err);

/* Times the multiplication alone, after fp4_product_run(). */
fp4_status fp4_time_multiply(const fp4_product *product, const fp4_timing *timing,
                             double *samples_us, fp4_error *err);

/* Takes a series of samples, of which there are none at first. Gives how many the next is to have,
 * or 0 to end. */
typedef int fp4_series_reader(void *context, const double *samples_us, int count);

/* Times the multiplication in one series after another, with no rest between. */
fp4_status fp4_time_sustained(const fp4_product *product, const fp4_timing *timing,
                              fp4_series_reader *read, void *context, fp4_error *err);

/* Times each of the back end's baselines, and gives the name and samples of the fastest. */
fp4_status fp4_time_baseline(const fp4_device *device, const fp4_problem *problem,
                             const fp4_timing *timing, const char **name, double *samples_us,
                             fp4_error *err);

/* Operations at the true sizes. */
double fp4_problem_flops(const fp4_problem *problem);

/* The least traffic: quantized operands in and the output out, for groups that have rows. */
double fp4_problem_bytes(const fp4_problem *problem);

#endif
