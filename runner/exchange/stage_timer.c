#include "runner/exchange/stage_timer.h"

#include <assert.h>
#include <stdlib.h>

#include "quant/alloc.h"
#include "runner/ranks/signals.h"

static_assert(FP4_STAGE_COUNT == (int)FP4_TIMED_STAGES, "a share's row has a time for each stage");

fp4_status fp4_stage_range_open(fp4_stage_range *range, const fp4_staged_run *run, fp4_stage first,
                                fp4_stage last, const fp4_timing *timing, fp4_error *err)
{
    const fp4_run *steps = &run->steps;
    *range = (fp4_stage_range){*run, first, last, .turns = 1, .pool.device = steps->queue->device};
    if (first > FP4_STAGE_DOWN || last < FP4_STAGE_EXPERTS || fp4_is_callback(first)) return FP4_OK;
    const fp4_status status =
        fp4_copy_weights(steps->gemms, steps->gemm_count, timing, &range->pool, range->copies, err);
    range->turns = range->copies->count;
    return status;
}

void fp4_stage_range_close(fp4_stage_range *range)
{
    fp4_pool_release(&range->pool);
}

static void queue_range(void *context, int turn)
{
    fp4_stage_range *range = context;
    for (int i = 0; i < 2 && range->copies[i].count; i++)
        range->run.steps.gemms[i].call.weights =
            fp4_copy_for(&range->copies[i], range->first_turn + turn);
    fp4_queue_stages(&range->run, range->first, range->last);
}

/* A rank that has failed still makes all its runs, since the others would wait for it. */
fp4_status fp4_sample_stages(fp4_stage_range *range, const fp4_timing *timing, bool only_queues,
                             double *samples_us, fp4_error *err)
{
    fp4_queue *queue = range->run.steps.queue;
    const fp4_timed work = {queue_range, range, range->turns};
    if (only_queues) return fp4_sample(queue, work, timing, samples_us, err);
    fp4_status status = FP4_OK;
    for (int i = -timing->warmup; i < fp4_sample_count(timing); i++, range->first_turn++) {
        fp4_error later;
        const fp4_status own = fp4_sample(queue, work, &(fp4_timing){0}, &samples_us[fp4_max(i, 0)],
                                          status ? &later : err);
        if (!status) status = own;
        fp4_note_activity();
    }
    return status;
}

/* A rank sends and receives at once, each at the whole bandwidth. Its own part costs nothing. */
static double estimate_us(const fp4_exchange_plan *plan, fp4_stage stage,
                          const fp4_estimate *estimate)
{
    if (stage != FP4_STAGE_DISPATCH && stage != FP4_STAGE_COMBINE) return estimate->latency;
    int64_t *const *bytes = stage == FP4_STAGE_DISPATCH ? plan->token_bytes : plan->sum_bytes;
    int64_t out = 0, in = 0;
    for (int peer = 0; peer < plan->callbacks.ranks; peer++) {
        if (peer == plan->callbacks.rank) continue;
        out += bytes[FP4_OUT][peer];
        in += bytes[FP4_IN][peer];
    }
    return estimate->latency + 1e-3 * (double)fp4_max(out, in) / estimate->bandwidth;
}

static fp4_status measure_us(const fp4_staged_run *run, fp4_stage stage, const fp4_timing *timing,
                             bool only_queues, double *us, fp4_error *err)
{
    const int count = fp4_sample_count(timing);
    double *samples = fp4_calloc(count, sizeof *samples);
    fp4_stage_range range;
    fp4_status status = fp4_stage_range_open(&range, run, stage, stage, timing, err);
    if (!status) status = fp4_sample_stages(&range, timing, only_queues, samples, err);
    *us = fp4_summarize(samples, count).median;
    fp4_stage_range_close(&range);
    free(samples);
    return status;
}

fp4_status fp4_time_stage(const fp4_staged_run *run, fp4_stage stage, const fp4_timing *timing,
                          bool only_queues, const fp4_estimate *estimate, fp4_share_row *figures,
                          fp4_error *err)
{
    fp4_queue *queue = run->steps.queue;
    const int64_t earlier = queue->launches;
    double *us = &figures->stage_us[stage];
    fp4_status status;
    if (fp4_is_callback(stage) && estimate->ranks) {
        fp4_queue_stages(run, stage, stage);
        *us = estimate_us(run->exchange, stage, estimate);
        status = FP4_OK;
    } else {
        status = measure_us(run, stage, timing, only_queues || !fp4_is_callback(stage), us, err);
    }
    if (timing->repeats == 0) figures->launches += queue->launches - earlier;
    figures->layer_us = 0;
    for (int i = 0; i < FP4_STAGE_COUNT; i++) figures->layer_us += figures->stage_us[i];
    fp4_note_activity();
    return status ? status : fp4_queueing_status(queue, err);
}
