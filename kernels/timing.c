#include "kernels/timing.h"

#include <stdlib.h>

#include "kernels/device.h"
#include "quant/alloc.h"

enum {
    CACHES_TO_ROTATE = 3, /* caches do not evict strictly by age, so once round is too little */
    MOST_COPIES = 1024,
    LEAST_TURNS = 8, /* launches in a sample, which share the cost of starting and timing it */
    COPY_ALIGNMENT = 4096,
    BRIEF_WARMUP = 2, /* for the steps of which only a median is kept */
    BRIEF_REPEATS = 9,
};

/* A product with copies of its weights, which launches take in turn. */
typedef struct {
    const fp4_product *product;
    uint8_t *copies;
    int64_t stride;
    int count;
} rotation;

typedef void step(const void *context, int turn);

static int ascending(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double percentile(const double *sorted, int count, double share)
{
    const double place = share * (count - 1);
    const int below = (int)place, above = (int)fp4_min(below + 1, count - 1);
    return sorted[below] + (place - below) * (sorted[above] - sorted[below]);
}

fp4_summary fp4_summarize(const double *samples, int count)
{
    double *sorted = memcpy(fp4_calloc(count, sizeof *sorted), samples, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, ascending);
    const fp4_summary summary = {.median = percentile(sorted, count, 0.5),
                                 .p5 = percentile(sorted, count, 0.05),
                                 .p95 = percentile(sorted, count, 0.95)};
    free(sorted);
    return summary;
}

static fp4_call call_at(const rotation *copies, int turn)
{
    fp4_call call = copies->product->call;
    call.weights = copies->copies + turn % copies->count * copies->stride;
    return call;
}

static bool needs_scan(const fp4_product *product, const fp4_operand *operand)
{
    return !fp4_is_converted(operand) && product->kernel != product->call.device->backend->mixed;
}

static void quantize_weights(const void *context, int turn)
{
    const rotation *copies = context;
    const fp4_call call = call_at(copies, turn);
    if (needs_scan(copies->product, &call.problem->weights))
        call.device->backend->scan(call.device, &call.problem->weights);
    copies->product->kernel->quantize_weights(&call);
}

static void quantize_inputs(const void *context, int turn)
{
    const rotation *copies = context;
    const fp4_call call = call_at(copies, turn);
    if (needs_scan(copies->product, &call.problem->inputs) &&
        !copies->product->kernel->finds_own_maxima)
        call.device->backend->scan(call.device, &call.problem->inputs);
    copies->product->kernel->quantize_inputs(&call);
}

static void multiply(const void *context, int turn)
{
    const rotation *copies = context;
    const fp4_call call = call_at(copies, turn);
    copies->product->kernel->multiply(&call);
}

static void quantize_inputs_and_multiply(const void *context, int turn)
{
    quantize_inputs(context, turn);
    multiply(context, turn);
}

static rotation single_copy(const fp4_product *product)
{
    return (rotation){.product = product, .copies = product->call.weights, .count = 1};
}

static fp4_status make_rotation(const fp4_product *product, const fp4_timing *timing,
                                fp4_pool *pool, rotation *copies, fp4_error *err)
{
    const fp4_device *device = product->call.device;
    const int64_t stride = fp4_round_up(product->call.plan.weight_bytes + 1, COPY_ALIGNMENT);
    const int64_t count = fp4_ceil_div(CACHES_TO_ROTATE * device->cache_bytes, stride);
    *copies = single_copy(product);
    if (product->call.plan.weight_bytes == 0) return FP4_OK; /* it reads them where they are */
    const bool flushes_itself =
        fp4_output_bytes(product->call.problem) >= CACHES_TO_ROTATE * device->cache_bytes;
    if (!timing->cold || timing->repeats == 0 || count <= 1 || flushes_itself) return FP4_OK;

    copies->stride = stride;
    copies->count = (int)fp4_min(count, MOST_COPIES);
    copies->copies = fp4_pool_take(pool, copies->count * stride);
    const fp4_status status = fp4_pool_check(pool, err);
    if (status) return status;
    for (int turn = 0; turn < copies->count; turn++) {
        const fp4_call call = call_at(copies, turn);
        product->kernel->quantize_weights(&call);
    }
    return device->backend->finish(device, err);
}

static fp4_status sample_turns(const fp4_device *device, fp4_timed work, const fp4_timing *timing,
                               double *samples_us, fp4_error *err)
{
    work.turns = timing->repeats == 0 || fp4_device_is_host(device)
                     ? 1
                     : (int)fp4_round_up(LEAST_TURNS, work.turns);
    work.warmup = timing->warmup;
    work.sustained = timing->sustained;
    work.repeats = (int)fp4_max(timing->repeats, 1);
    return device->backend->time(device, &work, samples_us, err);
}

static fp4_status sample(step *run, const rotation *copies, const fp4_timing *timing,
                         double *samples_us, fp4_error *err)
{
    const fp4_timed work = {.run = run, .context = copies, .turns = copies->count};
    return sample_turns(copies->product->call.device, work, timing, samples_us, err);
}

static int sample_count(const fp4_timing *timing)
{
    return (int)fp4_max(timing->repeats, 1);
}

fp4_status fp4_time_briefly(const fp4_device *device, fp4_timed work, const fp4_timing *timing,
                            double *us, fp4_error *err)
{
    const fp4_timing brief = {.warmup = (int)fp4_min(timing->warmup, BRIEF_WARMUP),
                              .repeats = (int)fp4_min(timing->repeats, BRIEF_REPEATS)};
    double samples[BRIEF_REPEATS];
    const fp4_status status = sample_turns(device, work, &brief, samples, err);
    if (!status) *us = fp4_summarize(samples, sample_count(&brief)).median;
    return status;
}

static fp4_status median(step *run, const rotation *copies, const fp4_timing *timing, double *us,
                         fp4_error *err)
{
    const fp4_timed work = {.run = run, .context = copies, .turns = copies->count};
    return fp4_time_briefly(copies->product->call.device, work, timing, us, err);
}

fp4_status fp4_time_product(const fp4_product *product, const fp4_timing *timing, fp4_times *times,
                            double *samples_us, fp4_error *err)
{
    const fp4_call *call = &product->call;
    fp4_pool pool = {.device = call->device};
    rotation copies = single_copy(product);
    times->input_and_gemm_us = NAN;
    fp4_status status = median(quantize_weights, &copies, timing, &times->weight_quantize_us, err);
    if (!status) status = median(quantize_inputs, &copies, timing, &times->input_quantize_us, err);
    if (!status) status = make_rotation(product, timing, &pool, &copies, err);
    if (!status && timing->repeats > 0) {
        status =
            median(quantize_inputs_and_multiply, &copies, timing, &times->input_and_gemm_us, err);
        /* NaN everywhere, so that what is checked and saved comes from the timed launches. */
        call->device->backend->fill(call->device, call->output, 0xFF,
                                    (size_t)fp4_output_bytes(call->problem));
    }
    if (!status) status = sample(multiply, &copies, timing, samples_us, err);
    if (!status) times->gemm_us = fp4_summarize(samples_us, sample_count(timing));
    fp4_pool_release(&pool);
    return status;
}

fp4_status fp4_time_multiply(const fp4_product *product, const fp4_timing *timing,
                             double *samples_us, fp4_error *err)
{
    fp4_pool pool = {.device = product->call.device};
    rotation copies;
    fp4_status status = make_rotation(product, timing, &pool, &copies, err);
    if (!status) status = sample(multiply, &copies, timing, samples_us, err);
    fp4_pool_release(&pool);
    return status;
}

fp4_status fp4_time_sustained(const fp4_product *product, const fp4_timing *timing,
                              fp4_series_reader *read, void *context, fp4_error *err)
{
    fp4_pool pool = {.device = product->call.device};
    fp4_timing series = {.sustained = true};
    rotation copies;
    double *samples = NULL;
    fp4_status status = make_rotation(product, timing, &pool, &copies, err);
    while (!status && (series.repeats = read(context, samples, series.repeats)) > 0) {
        samples = fp4_resize(samples, series.repeats * sizeof *samples);
        status = sample(multiply, &copies, &series, samples, err);
    }
    free(samples);
    fp4_pool_release(&pool);
    return status;
}

static fp4_status time_route(const fp4_device *device, const fp4_kernel *route,
                             const fp4_problem *problem, const fp4_timing *timing,
                             double *samples_us, fp4_error *err)
{
    fp4_product product; /* a baseline writes to its own scratch, so it needs no output */
    fp4_status status =
        fp4_product_open(&product, device, route, problem, FP4_BEST_VARIANT, NULL, err);
    if (!status) status = fp4_product_run(&product, err);
    if (!status) status = fp4_time_multiply(&product, timing, samples_us, err);
    fp4_product_close(&product);
    return status;
}

fp4_status fp4_time_baseline(const fp4_device *device, const fp4_problem *problem,
                             const fp4_timing *timing, const char **name, double *samples_us,
                             fp4_error *err)
{
    const int count = sample_count(timing);
    double *samples = fp4_calloc(count, sizeof *samples), best = INFINITY;
    const char *why = NULL;
    fp4_status status = FP4_OK;
    for (const fp4_kernel *const *route = device->backend->baselines; *route && !status; route++) {
        const char *refusal = (*route)->refuses(device, problem);
        if (!why) why = refusal;
        if (refusal) continue;
        status = time_route(device, *route, problem, timing, samples, err);
        if (status || fp4_summarize(samples, count).median >= best) continue;
        best = fp4_summarize(samples, count).median;
        *name = (*route)->name;
        memcpy(samples_us, samples, count * sizeof *samples);
    }
    free(samples);
    if (status || best < INFINITY) return status;
    return fp4_fail(err, FP4_ERR_INPUT, "no baseline: %s; set timing.baseline to false",
                    why ? why : "this back end has none");
}

double fp4_problem_flops(const fp4_problem *problem)
{
    double flops = 0;
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        flops += 2.0 * problem->sides * (double)group->m * (double)group->n * (double)group->k;
    }
    return flops;
}

double fp4_problem_bytes(const fp4_problem *problem)
{
    int64_t blocks = 0;
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        if (group->m == 0) continue;
        blocks +=
            (group->m + problem->sides * group->n) * fp4_row_blocks(problem->format, group->k);
    }
    return (double)(fp4_code_bytes(problem->format, blocks) + blocks + fp4_output_bytes(problem));
}
