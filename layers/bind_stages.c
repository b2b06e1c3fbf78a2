/* Gives the stages of a run their addresses. */
#include "layers/stages.h"

static fp4_sender bind_sender(const fp4_layer *layer, const fp4_layer_args *args,
                              uint8_t *workspace)
{
    const fp4_exchange_plan *plan = layer->exchange;
    const int64_t slots = args->tokens * layer->top_k, *maps = plan->slot_maps_at;
    int32_t *slot_ranks = (int32_t *)(workspace + maps[0]);
    return (fp4_sender){.experts = {.group_count = plan->callbacks.experts,
                                    .ids = args->topk_ids,
                                    .ids_are_int64 = args->ids_are_int64,
                                    .rows.count = slots},
                        .weights = args->topk_weights,
                        .weight_type = args->topk_weights_type,
                        .places = plan->places,
                        .first_records = plan->first_records,
                        .slot_ranks = slot_ranks,
                        .ranks = {.group_count = plan->callbacks.ranks,
                                  .ids = slot_ranks,
                                  .rows = {.count = slots,
                                           .offsets = (int32_t *)(workspace + plan->offsets_at),
                                           .row_groups = (int32_t *)(workspace + maps[1]),
                                           .row_tokens = (int32_t *)(workspace + maps[2]),
                                           .slot_rows = (int32_t *)(workspace + maps[3]),
                                           .top_k = layer->top_k},
                                  .flags = args->flags},
                        .slot_records = (int32_t *)(workspace + maps[4])};
}

static void bind_tokens(fp4_staged_run *run, const fp4_layer *layer, const fp4_layer_args *args,
                        uint8_t *workspace)
{
    const fp4_exchange_plan *plan = layer->exchange;
    fp4_scaling *static_scalings = layer->gemms->gemm.static_scalings;
    run->tokens = plan->tokens;
    run->tokens.data = (uint8_t *)args->input;
    fp4_operand_resize(&run->tokens, args->tokens,
                       args->input_stride ? args->input_stride : fp4_layer_k(layer));
    fp4_operand_bind_scan(&run->tokens, workspace + plan->scan_at);
    if (static_scalings) run->tokens.scalings = static_scalings;
    run->converted = plan->converted;
    fp4_operand_resize(&run->converted, args->tokens, run->converted.first.k);
    fp4_operand_bind_converted(&run->converted, &run->tokens, workspace + plan->converted_at);
}

static fp4_records bind_records(const fp4_exchange_plan *plan, fp4_direction way,
                                const fp4_operand *tokens, uint8_t *workspace)
{
    const fp4_matrix matrix = fp4_host_matrix(tokens, 0);
    fp4_records records = plan->layout;
    records.data = workspace + plan->records_at[way];
    records.count = plan->records[way];
    records.row_amax = plan->converts ? matrix.row_amax : NULL;
    records.values.rows = matrix.codes ? matrix.codes : (uint8_t *)matrix.values;
    records.values.stride =
        matrix.codes ? records.values.bytes : matrix.stride * (int64_t)sizeof(fp4_bf16);
    records.scales.rows = matrix.scales;
    records.scales.stride = records.scales.bytes;
    return records;
}

/* The steps run on the received tokens, under the tensor scales that all ranks share. */
static void bind_steps(fp4_staged_run *run, const fp4_layer *layer, uint32_t *flags,
                       uint8_t *workspace, fp4_queue *queue)
{
    const fp4_exchange_plan *plan = layer->exchange;
    run->ids = (int32_t *)(workspace + plan->ids_at);
    run->weights = (float *)(workspace + plan->weights_at);
    const fp4_layer_args received = {.tokens = plan->records[FP4_IN],
                                     .input = workspace + plan->received_at,
                                     .output = workspace + plan->sums_at[FP4_IN],
                                     .topk_ids = run->ids,
                                     .topk_weights = run->weights,
                                     .topk_weights_type = FP4_FP32,
                                     .flags = flags};
    fp4_bind_run(&run->steps, layer, &received, workspace, queue);
    fp4_gemm_run *gemms = run->steps.gemms;
    run->steps.combiner.output_type = plan->callbacks.bf16_sums ? FP4_BF16 : FP4_FP32;
    if (plan->converts) gemms->call.inputs.scalings = run->tokens.scalings;
    if (!plan->shares_maximum[1]) return;
    run->middle = gemms[1].source;
    const int parts = queue->device->processors;
    if (!gemms->call.can_leave_maxima || gemms[1].gemm->hadamard || parts > FP4_MOST_PARTIALS)
        return;
    /* The second GEMM's own scan, if it has one, comes later and may take their place. */
    gemms->call.output_partials = run->middle.partials;
    run->middle.partial_count = parts;
}

void fp4_bind_stages(fp4_staged_run *run, const fp4_layer *layer, const fp4_layer_args *args,
                     void *workspace, fp4_queue *queue)
{
    const fp4_exchange_plan *plan = run->exchange = layer->exchange;
    if (!plan) {
        fp4_bind_run(&run->steps, layer, args, workspace, queue);
        return;
    }
    uint8_t *aligned = fp4_aligned_workspace(workspace);
    run->sender = bind_sender(layer, args, aligned);
    bind_tokens(run, layer, args, aligned);
    bind_steps(run, layer, args->flags, aligned, queue);
    run->records[FP4_OUT] =
        bind_records(plan, FP4_OUT, plan->converts ? &run->converted : &run->tokens, aligned);
    run->records[FP4_IN] = bind_records(plan, FP4_IN, &run->steps.gemms->call.inputs, aligned);
    run->adder = (fp4_combiner){.tokens = args->tokens,
                                .columns = fp4_layer_n(layer),
                                .top_k = layer->top_k,
                                .slot_rows = run->sender.slot_records,
                                .rows = aligned + plan->sums_at[FP4_OUT],
                                .rows_are_bf16 = plan->callbacks.bf16_sums,
                                .output = args->output,
                                .output_stride = fp4_output_stride_of(layer, args),
                                .output_type = layer->output_type};
}
