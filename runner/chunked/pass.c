/* A chunked layer under one recipe. */
#include "runner/chunked/chunked.h"

/* A GEMM may take a row of its input many times or never, so this has a sweep of its own. */
static fp4_status record_inputs(fp4_pass *pass, int gemm, const float *amax, fp4_error *err)
{
    const fp4_loaded_operand *whole = fp4_pass_inputs(pass, gemm);
    fp4_quantized *record = &pass->inputs[gemm];
    fp4_status status = fp4_start_record(pass, gemm, false, err);
    memcpy(record->amax, amax, whole->values.count * sizeof *amax);
    for (int i = 0; !status && fp4_needs_conversion(record) && i < whole->values.count; i++) {
        const fp4_extent matrix = fp4_extent_of(&whole->values, i);
        const int64_t step = fp4_piece_shape(pass->loaded, &(fp4_group){.k = matrix.k}, 1).m;
        for (int64_t first = 0; !status && first < fp4_max(matrix.rows, 1); first += step) {
            fp4_piece piece = {whole, {i, .first_row = first}, fp4_min(step, matrix.rows - first)};
            fp4_conversion conversion = {0};
            status = fp4_piece_load(&piece, pass->loaded, 1, err);
            if (!status)
                status = fp4_conversion_open(&conversion, &pass->queue, &piece.values,
                                             pass->recipe->inputs, pass->recipe->hadamard, &amax[i],
                                             err);
            if (!status)
                status = fp4_record(pass, record, &whole->values, &conversion, piece.part, err);
            fp4_conversion_close(&conversion);
            fp4_piece_close(&piece);
        }
    }
    return status;
}

static fp4_status run_gemm(fp4_pass *pass, int gemm, fp4_error *err)
{
    const fp4_layer_plan *layer = pass->loaded->layer;
    const fp4_group *groups = layer->gemms[gemm].groups, *last = &groups[layer->group_count - 1];
    const fp4_type type = gemm < layer->gemm_count - 1 ? FP4_BF16
                          : layer->settings->topk_ids  ? FP4_FP32
                                                       : pass->type;
    int64_t columns = 0;
    for (const fp4_group *group = groups; group <= last; group++) columns += group->k;
    if (!pass->totals.timing) /* the unquantized pass */
        pass->column_maxima[gemm] = fp4_arena_array(pass->arena, columns, sizeof(fp4_bf16));
    fp4_status status = gemm ? fp4_shape_middle(pass, pass->rows, err) : FP4_OK;
    float *amax = fp4_rotated_maxima(pass, fp4_pass_inputs(pass, gemm), &status, err);
    if (!status) status = fp4_take_static_maxima(pass, gemm, amax, err);
    if (!status) status = record_inputs(pass, gemm, amax, err);
    pass->rows = fp4_tempfile_alloc(
        pass->tempfile, (last->output + last->m * last->n) * fp4_type_size(type), &status, err);
    return status ? status : fp4_chunked_gemm(pass, gemm, type, err);
}

/* The layer's last step, on the host, where its rows are. */
static fp4_status combine(fp4_pass *pass, fp4_error *err)
{
    const fp4_loaded *loaded = pass->loaded;
    const fp4_routing_plan *routing = &loaded->layer->routing;
    const int64_t slots = routing->tokens * routing->slots,
                  n = fp4_last_gemm(loaded->layer)->groups->n;
    int32_t *slot_rows = fp4_arena_array(pass->arena, slots, sizeof *slot_rows);
    for (int64_t slot = 0; slot < slots; slot++)
        slot_rows[slot] = (int32_t)routing->slot_rows[slot];
    void *weights = NULL;
    fp4_status status = FP4_OK;
    if (loaded->topk_weights)
        status = fp4_fetch(&pass->queue, loaded->topk_weights, slots * (int64_t)sizeof(float),
                           &weights, err);
    pass->output = fp4_tempfile_alloc(
        pass->tempfile, routing->tokens * n * fp4_type_size(pass->type), &status, err);
    const fp4_combiner combiner = {status ? 0 : routing->tokens,
                                   n,
                                   (int)routing->slots,
                                   slot_rows,
                                   weights,
                                   FP4_FP32,
                                   pass->rows,
                                   .output = pass->output,
                                   n,
                                   pass->type};
#pragma omp parallel for num_threads(loaded->chunking.threads)
    for (int64_t token = 0; token < combiner.tokens; token++)
        for (int64_t column = 0; column < n; column++) fp4_combine_at(&combiner, token, column);
    free(weights);
    return status;
}

fp4_status fp4_run_in_pieces(fp4_pass *pass, fp4_error *err)
{
    const fp4_layer_plan *layer = pass->loaded->layer;
    fp4_status status = FP4_OK;
    for (int gemm = 0; !status && gemm < layer->gemm_count; gemm++)
        status = run_gemm(pass, gemm, err);
    pass->output = pass->rows;
    return status || !layer->settings->topk_ids ? status : combine(pass, err);
}
