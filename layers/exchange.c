#include "layers/exchange.h"

#include <stdlib.h>

static bool is_dynamic(const fp4_weights *weights, float all, const float *each)
{
    return weights && fp4_recipe_scales_tensors(weights->spec.input_recipe) && all == 0 && !each;
}

static fp4_status shape_tokens(fp4_exchange_plan *plan, const fp4_layer_desc *desc, fp4_error *err)
{
    const fp4_gemm_spec *spec = &desc->weights->spec;
    const fp4_conversion *weights = &desc->weights->conversion;
    const int64_t k = weights->source.first.k;
    /* MXFP4 has no tensor scale, but its largest values need a factor that all ranks agree on. */
    const bool has_factor =
        fp4_recipe_is_fp4(spec->input_recipe) && !fp4_recipe_scales_tensors(spec->input_recipe);
    plan->shares_maximum[0] = is_dynamic(desc->weights, desc->input_amax, desc->input_amaxes) ||
                              (has_factor && spec->extreme_inputs);
    plan->shares_maximum[1] = is_dynamic(desc->down, desc->middle_amax, desc->middle_amaxes);
    plan->converts = spec->input_recipe->rule != FP4_RULE_NONE || weights->hadamard;
    const fp4_status status = fp4_operand_start(&plan->tokens, 1, spec->input_recipe, err);
    if (status) return status;
    fp4_operand_add(&plan->tokens, NULL, desc->max_tokens, k, k);
    return fp4_operand_start_converted(&plan->converted, &plan->tokens, weights->hadamard, err);
}

static fp4_records lay_out_record(const fp4_operand *tokens, int top_k)
{
    const int64_t k = tokens->first.k, blocks = fp4_row_blocks(tokens->format, k);
    fp4_records layout = {.top_k = top_k};
    layout.is_fp8 = !fp4_has_codes(tokens) && tokens->rule != FP4_RULE_NONE;
    if (fp4_has_codes(tokens)) {
        layout.values.bytes = fp4_code_bytes(tokens->format, blocks);
        layout.scales.bytes = blocks;
    } else {
        layout.values.bytes = k * (layout.is_fp8 ? 1 : (int64_t)sizeof(fp4_bf16));
    }
    layout.scales.at = fp4_round_up(layout.values.bytes, FP4_RECORD_ALIGNMENT);
    layout.tail_at = fp4_round_up(layout.scales.at + layout.scales.bytes, sizeof(uint32_t));
    const int64_t tail = (int64_t)(sizeof(uint32_t) + top_k * sizeof(fp4_sent_slot));
    layout.size = fp4_round_up(layout.tail_at + tail, FP4_RECORD_ALIGNMENT);
    return layout;
}

static int64_t bytes_of_a_sum(const fp4_layer_desc *desc)
{
    const fp4_weights *last = desc->down ? desc->down : desc->weights;
    return last->conversion.source.first.rows *
           fp4_type_size(desc->exchange->bf16_sums ? FP4_BF16 : FP4_FP32);
}

static fp4_status count_bytes(fp4_exchange_plan *plan, const fp4_layer_desc *desc, fp4_error *err)
{
    const int ranks = desc->exchange->ranks;
    fp4_status status = FP4_OK;
    for (fp4_direction way = FP4_OUT; way <= FP4_IN; way++) {
        plan->token_bytes[way] = fp4_host_array(ranks, sizeof(int64_t), &status, err);
        plan->sum_bytes[way] = fp4_host_array(ranks, sizeof(int64_t), &status, err);
        for (int rank = 0; !status && rank < ranks; rank++) {
            const int64_t records = fp4_records_with(desc, way, rank);
            plan->records[way] += records;
            plan->token_bytes[way][rank] = records * plan->layout.size;
            plan->sum_bytes[way][rank] = records * bytes_of_a_sum(desc);
        }
    }
    return status;
}

static fp4_status upload_tables(fp4_exchange_plan *plan, const fp4_layer_desc *desc, fp4_pool *pool,
                                fp4_error *err)
{
    const int ranks = desc->exchange->ranks, experts = desc->exchange->experts;
    fp4_status status = FP4_OK;
    fp4_expert_place *places = fp4_host_array(experts, sizeof *places, &status, err);
    int32_t *counts = fp4_host_array(ranks + 1, sizeof *counts, &status, err);
    for (int expert = 0; !status && expert < experts; expert++) {
        const int32_t rank = desc->exchange->expert_ranks[expert];
        places[expert] = (fp4_expert_place){rank, counts[rank]++};
    }
    for (int rank = 0; !status && rank <= ranks; rank++)
        counts[rank] =
            rank ? counts[rank - 1] + (int32_t)fp4_records_with(desc, FP4_OUT, rank - 1) : 0;
    plan->places = fp4_pool_upload(pool, places, experts * (int64_t)sizeof *places, &status, err);
    plan->first_records =
        fp4_pool_upload(pool, counts, (ranks + 1) * (int64_t)sizeof *counts, &status, err);
    free(places);
    free(counts);
    return status;
}

static void lay_out_workspace(fp4_exchange_plan *plan, const fp4_layer_desc *desc, int64_t *used)
{
    const int64_t word = sizeof(int32_t), received = plan->records[FP4_IN];
    plan->offsets_at = fp4_take_room(used, (desc->exchange->ranks + 1) * word);
    for (size_t i = 0; i < sizeof plan->slot_maps_at / sizeof *plan->slot_maps_at; i++)
        plan->slot_maps_at[i] = fp4_take_room(used, desc->max_tokens * desc->top_k * word);
    plan->scan_at = fp4_take_room(used, fp4_scan_bytes(&plan->tokens));
    plan->converted_at =
        fp4_take_room(used, plan->converts ? fp4_converted_bytes(&plan->converted) : 0);
    for (fp4_direction way = FP4_OUT; way <= FP4_IN; way++) {
        plan->records_at[way] = fp4_take_room(used, plan->records[way] * plan->layout.size);
        plan->sums_at[way] = fp4_take_room(used, plan->records[way] * bytes_of_a_sum(desc));
    }
    /* Converted tokens are unpacked into the first GEMM's own room for them. */
    plan->received_at =
        fp4_take_room(used, plan->converts ? 0 : received * plan->layout.values.bytes);
    plan->ids_at = fp4_take_room(used, received * desc->top_k * word);
    plan->weights_at = fp4_take_room(used, received * desc->top_k * word);
}

fp4_status fp4_plan_exchange(fp4_exchange_plan *plan, const fp4_layer_desc *desc, fp4_pool *pool,
                             int64_t *used, fp4_error *err)
{
    *plan = (fp4_exchange_plan){*desc->exchange};
    fp4_status status = shape_tokens(plan, desc, err);
    if (status) return status;
    plan->layout = lay_out_record(&plan->converted, desc->top_k);
    status = count_bytes(plan, desc, err);
    if (status) return status;
    lay_out_workspace(plan, desc, used);
    return upload_tables(plan, desc, pool, err);
}

void fp4_exchange_plan_free(fp4_exchange_plan *plan)
{
    for (fp4_direction way = FP4_OUT; way <= FP4_IN; way++) {
        free(plan->token_bytes[way]);
        free(plan->sum_bytes[way]);
    }
}
