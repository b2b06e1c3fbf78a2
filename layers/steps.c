#include "layers/steps.h"

static fp4_router bind_router(const fp4_layer *layer, const fp4_layer_args *args,
                              uint8_t *workspace)
{
    const bool routed = layer->grouping == FP4_TOP_K;
    if (!routed && (fp4_has_fixed_sizes(layer) || layer->grouping == FP4_UNGROUPED)) {
        fp4_router none = {.rows = layer->fixed_rows};
        none.rows.count = args->tokens;
        return none;
    }
    fp4_router router = {.group_count = layer->gemms->gemm.problem.group_count,
                         .sizes = args->group_sizes,
                         .ids = args->topk_ids,
                         .ids_are_int64 = args->ids_are_int64,
                         .rows = {.count = args->tokens * layer->top_k,
                                  .offsets = (int32_t *)(workspace + layer->offsets_at),
                                  .row_groups = (int32_t *)(workspace + layer->row_maps_at[0])},
                         .flags = args->flags};
    if (!routed) return router;
    router.rows.row_tokens = (int32_t *)(workspace + layer->row_maps_at[1]);
    router.rows.slot_rows = (int32_t *)(workspace + layer->row_maps_at[2]);
    router.rows.top_k = layer->top_k;
    router.rows.count = fp4_min(router.rows.count, layer->gemms->gemm.problem.most_rows);
    router.rows.spare_slots = (int32_t)(args->tokens * layer->top_k - router.rows.count);
    return router;
}

/* The first GEMM reads the caller's input, and the last step writes the caller's output. */
static fp4_gemm_run bind_gemm(const fp4_run *run, const fp4_layer *layer, int index,
                              const fp4_layer_args *args, uint8_t *workspace)
{
    const fp4_layer_gemm *own = &layer->gemms[index];
    const bool routed = layer->grouping == FP4_TOP_K, last = index == layer->gemm_count - 1;
    fp4_gemm_args bound = {.queue = run->queue,
                           .workspace = workspace + own->workspace_at,
                           .weights = own->weights.data,
                           .router = bind_router(layer, args, workspace),
                           .input_stride = own->gemm.problem.inputs.first.k,
                           .output = workspace + (last ? layer->rows_at : layer->middle_at),
                           .output_stride = own->gemm.problem.groups->n,
                           .flags = args->flags};
    bound.inputs = index ? (const fp4_bf16 *)(workspace + layer->middle_at) : args->input;
    bound.input_rows = index ? bound.router.rows.count : args->tokens;
    bound.gathers = routed && index == 0;
    if (index == 0 && args->input_stride) bound.input_stride = args->input_stride;
    if (last && !routed) {
        bound.output = args->output;
        bound.output_stride = fp4_output_stride_of(layer, args);
    }
    return fp4_gemm_bind(&own->gemm, &bound);
}

void fp4_bind_run(fp4_run *run, const fp4_layer *layer, const fp4_layer_args *args, void *workspace,
                  fp4_queue *queue)
{
    uint8_t *aligned = fp4_aligned_workspace(workspace);
    run->queue = queue;
    run->gemm_count = layer->gemm_count;
    for (int i = 0; i < layer->gemm_count; i++)
        run->gemms[i] = bind_gemm(run, layer, i, args, aligned);
    if (layer->gemm_count > 1) fp4_gemm_link(&run->gemms[0], &run->gemms[1]);
    run->combiner = (fp4_combiner){0};
    if (layer->grouping != FP4_TOP_K) return;
    run->combiner = (fp4_combiner){.tokens = args->tokens,
                                   .columns = fp4_layer_n(layer),
                                   .top_k = layer->top_k,
                                   .slot_rows = run->gemms->call.router.rows.slot_rows,
                                   .weights = args->topk_weights,
                                   .weight_type = args->topk_weights_type,
                                   .rows = aligned + layer->rows_at,
                                   .output = args->output,
                                   .output_stride = fp4_output_stride_of(layer, args),
                                   .output_type = layer->output_type};
}

static void queue_gemm_step(const fp4_gemm_run *gemm, fp4_step step, fp4_pending pending)
{
    if (step == FP4_STEP_SCAN) fp4_gemm_scan(gemm);
    if (step == FP4_STEP_QUANTIZE) fp4_gemm_quantize(gemm, pending);
    if (step == FP4_STEP_GEMM) fp4_gemm_multiply(gemm);
    if (step == FP4_STEP_EPILOGUE) fp4_gemm_epilogue(gemm);
}

void fp4_queue_steps(const fp4_run *run, fp4_step first, fp4_step last)
{
    fp4_pending pending = FP4_INPUTS_PENDING;
    if (first == FP4_STEP_ROUTE) {
        pending = fp4_gemm_route(run->gemms, run->gemm_count, last >= FP4_STEP_SCAN);
        first = FP4_STEP_QUANTIZE;
    }
    for (int gemm = 0; gemm < run->gemm_count; gemm++)
        for (fp4_step step = FP4_STEP_SCAN; step <= FP4_STEP_EPILOGUE; step++) {
            const int64_t launches = run->queue->launches;
            if (fp4_step_of(gemm, step) >= first && fp4_step_of(gemm, step) <= last)
                queue_gemm_step(&run->gemms[gemm], step, pending);
            /* A GEMM starts the next kernel only once all earlier ones have ended. */
            if (step == FP4_STEP_GEMM && run->queue->launches > launches)
                pending = FP4_INPUTS_PENDING;
        }
    if (last == FP4_STEP_COMBINE && run->combiner.tokens * run->combiner.columns > 0)
        run->queue->device->backend->combine(run->queue, &run->combiner);
}
