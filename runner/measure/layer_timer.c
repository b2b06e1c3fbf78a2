#include "runner/measure/layer_timer.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/check/spot.h"
#include "kernels/tuning.h"
#include "quant/alloc.h"

/* Some steps of a run, as work to be timed. */
typedef struct {
    fp4_run run;
    fp4_step first, last;
    fp4_copies copies[2]; /* zeroed where the layer's own weights are used */
} step_range;

static void queue_range(void *context, int turn)
{
    step_range *range = context;
    for (int i = 0; i < range->run.gemm_count; i++)
        if (range->copies[i].count)
            range->run.gemms[i].call.weights = fp4_copy_for(&range->copies[i], turn);
    fp4_queue_steps(&range->run, range->first, range->last);
}

static fp4_timed work_of(step_range *range, fp4_step first, fp4_step last)
{
    range->first = first;
    range->last = last;
    return (fp4_timed){queue_range, range,
                       (int)fp4_max(fp4_max(range->copies[0].count, range->copies[1].count), 1)};
}

static fp4_status describe(const fp4_run *run, fp4_timing_totals *totals, fp4_error *err)
{
    const bool first = totals->gemms == 0;
    for (int i = 0; i < run->gemm_count; i++, totals->gemms++) {
        totals->flops += fp4_gemm_flops(run->gemms[i].gemm);
        totals->bytes += fp4_gemm_bytes(run->gemms[i].gemm);
    }
    if (!first) return FP4_OK;
    totals->kernel = run->gemms->gemm->kernel;
    char tiling[sizeof totals->tiling];
    const fp4_status status = fp4_gemm_describe(run->gemms, tiling, err);
    const char *mark = run->gemms->gemm->tuned ? FP4_TUNED : "";
    snprintf(totals->tiling, sizeof tiling, "%s%.*s", mark, (int)(sizeof tiling - strlen(mark) - 1),
             tiling);
    return status;
}

fp4_status fp4_time_once(const fp4_run *run, fp4_timing_totals *totals, fp4_error *err)
{
    const fp4_timing once = {0};
    const int64_t earlier = run->queue->launches;
    step_range range = {*run};
    double before_us = 0, gemm_us = 0, after_us = 0;
    fp4_step next = FP4_STEP_ROUTE;
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < run->gemm_count; i++) {
        const fp4_step gemm = fp4_step_of(i, FP4_STEP_GEMM);
        status =
            fp4_time_briefly(run->queue, work_of(&range, next, gemm - 1), &once, &before_us, err);
        if (!status)
            status =
                fp4_time_briefly(run->queue, work_of(&range, gemm, gemm), &once, &gemm_us, err);
        next = gemm + 1;
    }
    if (!status)
        status = fp4_time_briefly(run->queue, work_of(&range, next, FP4_STEP_COMBINE), &once,
                                  &after_us, err);
    totals->input_quantize_us += before_us;
    totals->gemm_us[0] += gemm_us;
    totals->layer_us[0] += before_us + gemm_us + after_us;
    totals->launches += run->queue->launches - earlier;
    return status ? status : describe(run, totals, err);
}

typedef struct {
    const fp4_run *run;
    const fp4_conversion *inputs;
    const int64_t *row_tokens;
    fp4_timing_totals *totals;
} benchmark;

/* NaN everywhere, so that what is checked and saved comes from the timed launches. */
static void poison(const fp4_gemm_run *gemm)
{
    const fp4_call *call = &gemm->call;
    call->queue->device->backend->fill(call->queue, call->output, 0xFF,
                                       (size_t)fp4_output_bytes(call->problem));
}

static fp4_status check(const benchmark *self, int index, fp4_error *err)
{
    const fp4_gemm_run *gemm = &self->run->gemms[index];
    fp4_gemm_epilogue(gemm);
    const fp4_status status = gemm->call.queue->device->backend->finish(gemm->call.queue, err);
    const fp4_spot spot = {gemm->gemm, &self->inputs[index], index ? NULL : self->row_tokens,
                           gemm->output};
    return status ? status : fp4_spot_check(&spot, err);
}

static void quantize_weights(void *context, int turn)
{
    const fp4_gemm_run *run = context;
    const fp4_gemm *gemm = run->gemm;
    fp4_conversion_repeat(gemm->weights, run->call.queue, gemm->problem.weights.converted);
    if (gemm->kernel->pack_weights) fp4_gemm_pack_weights(gemm, run->call.queue, run->call.weights);
}

static fp4_status sample_gemm(const benchmark *self, int index, fp4_timed work, fp4_error *err)
{
    fp4_timing_totals *totals = self->totals;
    const fp4_gemm_run *gemm = &self->run->gemms[index];
    const int count = totals->timing->repeats;
    double *samples = fp4_calloc(count, sizeof *samples);
    poison(gemm);
    fp4_status status = fp4_sample(self->run->queue, work, totals->timing, samples, err);
    if (!status) status = check(self, index, err);
    if (!status && totals->sustained.trace)
        status = fp4_sustain(gemm, work, count, &totals->sustained, samples, err);
    for (int i = 0; i < count; i++) totals->gemm_us[i] += samples[i];
    free(samples);
    return status;
}

static fp4_status time_gemm(const benchmark *self, int index, fp4_error *err)
{
    fp4_timing_totals *totals = self->totals;
    fp4_queue *queue = self->run->queue;
    const fp4_step scan = fp4_step_of(index, FP4_STEP_SCAN),
                   gemm = fp4_step_of(index, FP4_STEP_GEMM);
    fp4_pool pool = {.device = queue->device};
    step_range range = {*self->run};
    fp4_status status =
        fp4_time_briefly(queue, (fp4_timed){quantize_weights, &range.run.gemms[index], 1},
                         totals->timing, &totals->weight_quantize_us, err);
    if (!status)
        status = fp4_time_briefly(queue, work_of(&range, scan, gemm - 1), totals->timing,
                                  &totals->input_quantize_us, err);
    if (!status)
        status = fp4_copy_weights(&range.run.gemms[index], 1, totals->timing, &pool,
                                  &range.copies[index], err);
    if (!status)
        status = fp4_time_briefly(queue, work_of(&range, scan, gemm), totals->timing,
                                  &totals->input_and_gemm_us, err);
    if (!status) status = sample_gemm(self, index, work_of(&range, gemm, gemm), err);
    fp4_pool_release(&pool);
    return status;
}

fp4_status fp4_time_checked(const fp4_run *run, const fp4_conversion *inputs,
                            const int64_t *row_tokens, const fp4_timing *timing, double *samples_us,
                            fp4_error *err)
{
    const benchmark self = {run, inputs, row_tokens};
    fp4_pool pool = {.device = run->queue->device};
    step_range range = {*run};
    fp4_status status =
        fp4_copy_weights(run->gemms, run->gemm_count, timing, &pool, range.copies, err);
    for (int i = 0; i < run->gemm_count; i++) poison(&run->gemms[i]);
    if (!status)
        status = fp4_sample(run->queue, work_of(&range, FP4_STEP_ROUTE, FP4_STEP_COMBINE), timing,
                            samples_us, err);
    for (int i = 0; !status && i < run->gemm_count; i++) status = check(&self, i, err);
    fp4_pool_release(&pool);
    return status;
}

fp4_status fp4_time_repeats(const fp4_run *run, const fp4_conversion *inputs,
                            const int64_t *row_tokens, fp4_timing_totals *totals, fp4_error *err)
{
    const benchmark self = {run, inputs, row_tokens, totals};
    totals->weight_quantize_us = totals->input_quantize_us = totals->gemm_us[0] = 0;
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < run->gemm_count; i++) status = time_gemm(&self, i, err);
    if (status) return status;
    /* After a sustained run, this finds the device as hot as that has left it. */
    return fp4_time_checked(run, inputs, row_tokens, totals->timing, totals->layer_us, err);
}
