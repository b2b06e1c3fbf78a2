#include "runner/measure/baseline.h"

#include <stdlib.h>

#include "quant/alloc.h"

typedef struct {
    fp4_gemm_run run;
    fp4_copies copies;
} launches;

static void multiply(void *context, int turn)
{
    launches *work = context;
    work->run.call.weights = fp4_copy_for(&work->copies, turn);
    fp4_gemm_multiply(&work->run);
}

/* A baseline writes to its own scratch, so it needs no output. */
static fp4_status time_planned(fp4_queue *queue, fp4_gemm *gemm, const void *inputs,
                               const fp4_timing *timing, double *samples_us, fp4_error *err)
{
    const fp4_gemm_args args = {queue,
                                fp4_pool_take(&gemm->pool, gemm->workspace_bytes),
                                fp4_pool_take(&gemm->pool, gemm->plan.weight_bytes),
                                inputs,
                                gemm->problem.inputs.rows,
                                gemm->problem.inputs.first.k};
    fp4_status status = fp4_pool_check(&gemm->pool, err);
    if (status) return status;
    launches work = {fp4_gemm_bind(gemm, &args)};
    fp4_gemm_pack_weights(gemm, queue, args.weights);
    fp4_gemm_quantize(&work.run, FP4_ALL_PENDING);
    status = queue->device->backend->finish(queue, err);
    if (status) return status;
    fp4_gemm_multiply(&work.run);
    status = fp4_copy_weights(&work.run, 1, timing, &gemm->pool, &work.copies, err);
    if (status) return status;
    return fp4_sample(queue, (fp4_timed){multiply, &work, work.copies.count}, timing, samples_us,
                      err);
}

fp4_status fp4_time_baseline(fp4_queue *queue, fp4_gemm_spec spec, const fp4_operand *weights,
                             const void *inputs, const fp4_timing *timing, fp4_baseline *fastest,
                             fp4_error *err)
{
    const int count = fp4_sample_count(timing);
    const fp4_conversion unquantized = {*weights};
    spec.weights = &unquantized;
    spec.input_recipe = &fp4_recipes[FP4_RULE_NONE];
    double *samples = fp4_calloc(count, sizeof *samples), best = INFINITY;
    const char *why = NULL;
    fp4_status status = FP4_OK;
    for (const fp4_kernel *const *row = queue->device->backend->baselines; *row && !status; row++) {
        fp4_gemm gemm;
        status = fp4_gemm_start(&gemm, queue->device, &spec, err);
        const char *refusal = status ? NULL : (*row)->refuses(queue->device, &gemm.problem);
        if (!why) why = refusal;
        if (!status && !refusal) status = fp4_plan_gemm(&gemm, queue, *row, FP4_BEST_VARIANT, err);
        if (!status && !refusal) status = time_planned(queue, &gemm, inputs, timing, samples, err);
        fp4_gemm_close(&gemm);
        if (status || refusal || fp4_summarize(samples, count).median >= best) continue;
        best = fp4_summarize(samples, count).median;
        fastest->name = (*row)->name;
        memcpy(fastest->samples_us, samples, count * sizeof *samples);
    }
    free(samples);
    if (status || best < INFINITY) return status;
    return fp4_fail(err, FP4_ERR_INPUT, "no baseline: %s; set timing.baseline to false",
                    why ? why : "this back end has none");
}
