/* A chunked layer under one recipe. */
#include "runner/chunked/chunked.h"

#include "kernels/operand.h"
#include "runner/plan/plan.h"

/* A copy of the layer with the maxima that its operands have once they are rotated. */
static fp4_status rotate_maxima(fp4_quant_context *quant, fp4_error *err)
{
    fp4_loaded *copy = fp4_arena_array(quant->arena, 1, sizeof *copy);
    *copy = *quant->loaded;
    for (fp4_role role = FP4_INPUT; role <= FP4_CALIBRATION; role++) {
        fp4_operand *operand = fp4_operand_for(copy, role);
        operand->ranges = fp4_arena_array(quant->arena, operand->count, sizeof *operand->ranges);
    }
    quant->loaded = copy;
    return fp4_chunked_find_all_maxima(copy, quant->recipe->hadamard, err);
}

/* Makes room for what the pieces of an operand hand in: its errors, and its bytes if they are kept.
 */
static fp4_status make_room(const fp4_pass *pass, fp4_conversion *whole, bool keeps,
                            fp4_errors **rows, fp4_error *err)
{
    const fp4_quant_context *quant = &pass->quant;
    const fp4_operand *source = whole->source;
    fp4_status status = FP4_OK;
    if (quant->loaded->layer->settings->accuracy && whole->recipe->rule != FP4_RULE_NONE)
        *rows = fp4_tempfile_alloc(quant->tempfile, source->rows * (int64_t)sizeof **rows, &status,
                                   err);
    if (!keeps || !fp4_recipe_is_fp4(whole->recipe)) return status;
    const fp4_format format = whole->recipe->format;
    fp4_operand *result = &whole->result;
    for (const fp4_matrix *from = source->matrices; from < source->matrices + source->count; from++)
        fp4_operand_add(result, NULL, from->rows,
                        fp4_round_up(from->k, fp4_max(whole->hadamard, 1)));
    uint8_t *bytes =
        fp4_tempfile_alloc(quant->tempfile, fp4_canonical_bytes(format, result), &status, err);
    for (fp4_matrix *to = result->matrices; !status && to < result->matrices + result->count;
         to++) {
        to->codes = bytes + fp4_codes_at(format, to, 0);
        to->scales = bytes + fp4_scales_at(format, result, to, 0);
    }
    return status;
}

/* A product may take a row of its input many times or never, so this has a sweep of its own. */
static fp4_status quantize_operand(const fp4_pass *pass, fp4_conversion *whole, bool keeps,
                                   fp4_errors **rows, fp4_error *err)
{
    const fp4_loaded *loaded = pass->quant.loaded;
    fp4_status status = make_room(pass, whole, keeps, rows, err);
    for (int i = 0; !status && (*rows || whole->result.count) && i < whole->source->count; i++) {
        const fp4_matrix_reader reader =
            fp4_chunked_reader(loaded->layer, whole->source, FP4_INPUT, i);
        const int64_t step = fp4_piece_shape(loaded, &(fp4_group){.k = reader.k}, 1).m;
        for (int64_t first = 0; !status && first < fp4_max(reader.rows, 1); first += step) {
            fp4_piece piece = {.pool.device = loaded->pool.device};
            status = fp4_piece_load(&piece, loaded, &reader, 1, first,
                                    fp4_min(step, reader.rows - first), err);
            if (!status) status = fp4_piece_take_scales(&piece, whole, &reader, &i, err);
            if (!status) status = fp4_piece_write_back(&piece, whole, &i, *rows, err);
            fp4_piece_close(&piece);
        }
    }
    return status;
}

static fp4_status take_middle(fp4_pass *pass, fp4_error *err)
{
    fp4_operand *middle = &pass->middle_values;
    fp4_shape_middle(pass);
    middle->ranges = fp4_calloc(middle->count, sizeof *middle->ranges);
    fp4_status status = fp4_chunked_find_maxima(pass->quant.loaded, middle, FP4_INPUT,
                                                pass->quant.recipe->hadamard, err);
    if (!status) status = fp4_choose_middle_scales(&pass->quant, middle, &pass->middle, err);
    return status ? status : quantize_operand(pass, &pass->middle, false, &pass->sums.middle, err);
}

static fp4_status run_gemm(fp4_pass *pass, int gemm, fp4_type type, fp4_error *err)
{
    const fp4_layer_plan *layer = pass->quant.loaded->layer;
    const fp4_group *groups = layer->gemms[gemm].groups, *last = &groups[layer->group_count - 1];
    int64_t columns = 0;
    for (const fp4_group *group = groups; group <= last; group++) columns += group->k;
    if (!pass->totals.timing) /* the unquantized pass */
        pass->column_maxima[gemm] = fp4_arena_array(pass->quant.arena, columns, sizeof(fp4_bf16));
    fp4_conversion *weights = &pass->weights[gemm];
    fp4_status status = fp4_choose_weight_scales(&pass->quant, gemm, weights, err);
    if (!status)
        status = make_room(pass, weights, pass->keeps_bytes, &pass->sums.weights[gemm], err);
    pass->rows =
        fp4_tempfile_alloc(pass->quant.tempfile,
                           (last->output + last->m * last->n) * fp4_type_size(type), &status, err);
    return status ? status
                  : fp4_chunked_gemm(pass, gemm, gemm ? &pass->middle : &pass->input, type,
                                     pass->rows, err);
}

static fp4_status combine(fp4_pass *pass, fp4_type type, fp4_error *err)
{
    const fp4_loaded *loaded = pass->quant.loaded;
    const fp4_routing_plan *routing = &loaded->layer->routing;
    void *weights = NULL;
    fp4_status status = FP4_OK;
    if (loaded->slot_weights)
        status =
            fp4_fetch(loaded->pool.device, loaded->slot_weights,
                      routing->tokens * routing->slots * (int64_t)sizeof(float), &weights, err);
    pass->output = fp4_tempfile_alloc(pass->quant.tempfile,
                                      fp4_layer_output_count(loaded->layer) * fp4_type_size(type),
                                      &status, err);
    const fp4_step step = fp4_combining_step(pass, type, routing->slot_rows, weights);
#pragma omp parallel for num_threads(loaded->chunking.threads)
    for (int64_t row = 0; row < (status ? 0 : step.rows); row++)
        for (int64_t column = 0; column < step.columns; column++) fp4_step_at(&step, row, column);
    free(weights);
    return status;
}

fp4_status fp4_chunked_pass(fp4_pass *pass, fp4_type type, fp4_error *err)
{
    const fp4_layer_plan *layer = pass->quant.loaded->layer;
    fp4_status status = pass->quant.recipe->hadamard ? rotate_maxima(&pass->quant, err) : FP4_OK;
    if (!status) status = fp4_choose_input_scales(&pass->quant, &pass->input, err);
    if (!status)
        status = quantize_operand(pass, &pass->input, pass->keeps_bytes, &pass->sums.input, err);
    for (int s = 0; !status && s < layer->gemm_count; s++) {
        if (s > 0) status = take_middle(pass, err);
        if (!status) status = run_gemm(pass, s, fp4_gemm_output_type(layer, s, type), err);
    }
    pass->output = pass->rows;
    return status || !layer->settings->topk_ids ? status : combine(pass, type, err);
}
