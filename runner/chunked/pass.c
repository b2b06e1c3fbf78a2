/* A streamed layer under one recipe. */
#include "runner/chunked/chunked.h"

#include "kernels/operand.h"
#include "runner/plan/plan.h"

/* A copy of the layer with the maxima that its operands have once they are rotated. */
static fp4_status rotate_maxima(fp4_treatment *how, fp4_error *err)
{
    fp4_loaded *copy = fp4_arena_array(how->arena, 1, sizeof *copy);
    *copy = *how->loaded;
    for (fp4_role role = FP4_INPUT; role <= FP4_CALIBRATION; role++) {
        fp4_operand *operand = fp4_operand_for(copy, role);
        operand->ranges = fp4_arena_array(how->arena, operand->count, sizeof *operand->ranges);
    }
    how->loaded = copy;
    return fp4_stream_survey_all(copy, how->recipe->hadamard, err);
}

/* Makes room for what the pieces of an operand hand in: its errors, and its bytes if they are kept.
 */
static fp4_status make_room(const fp4_pass *pass, fp4_conversion *whole, bool keeps,
                            fp4_errors **rows, fp4_error *err)
{
    const fp4_treatment *how = &pass->how;
    const fp4_operand *source = whole->source;
    fp4_status status = FP4_OK;
    if (how->loaded->layer->settings->accuracy && whole->recipe->rule != FP4_RULE_NONE)
        *rows = fp4_spool_take(how->spool, source->rows * (int64_t)sizeof **rows, &status, err);
    if (!keeps || !fp4_recipe_is_fp4(whole->recipe)) return status;
    const fp4_format format = whole->recipe->format;
    fp4_operand *result = &whole->result;
    for (const fp4_matrix *from = source->matrices; from < source->matrices + source->count; from++)
        fp4_operand_add(result, NULL, from->rows,
                        fp4_round_up(from->k, fp4_max(whole->hadamard, 1)));
    uint8_t *bytes = fp4_spool_take(how->spool, fp4_canonical_bytes(format, result), &status, err);
    for (fp4_matrix *to = result->matrices; !status && to < result->matrices + result->count;
         to++) {
        to->codes = bytes + fp4_codes_at(format, to, 0);
        to->scales = bytes + fp4_scales_at(format, result, to, 0);
    }
    return status;
}

/* A product may take a row of its input many times or never, so this has a sweep of its own. */
static fp4_status take_stock(const fp4_pass *pass, fp4_conversion *whole, bool keeps,
                             fp4_errors **rows, fp4_error *err)
{
    const fp4_loaded *loaded = pass->how.loaded;
    fp4_status status = make_room(pass, whole, keeps, rows, err);
    for (int i = 0; !status && (*rows || whole->result.count) && i < whole->source->count; i++) {
        const fp4_sheet sheet = fp4_stream_sheet(loaded->layer, whole->source, FP4_INPUT, i);
        const int64_t step = fp4_piece_shape(loaded, &(fp4_group){.k = sheet.k}, 1).m;
        for (int64_t first = 0; !status && first < fp4_max(sheet.rows, 1); first += step) {
            fp4_piece piece = {.pool.device = loaded->pool.device};
            status = fp4_piece_load(&piece, loaded, &sheet, 1, first,
                                    fp4_min(step, sheet.rows - first), err);
            if (!status) status = fp4_piece_treat(&piece, whole, &sheet, &i, err);
            if (!status) status = fp4_piece_hand_in(&piece, whole, &i, *rows, err);
            fp4_piece_close(&piece);
        }
    }
    return status;
}

static fp4_status take_middle(fp4_pass *pass, fp4_error *err)
{
    fp4_operand *middle = &pass->middle_values;
    fp4_outline_middle(pass);
    middle->ranges = fp4_calloc(middle->count, sizeof *middle->ranges);
    fp4_status status =
        fp4_stream_survey(pass->how.loaded, middle, FP4_INPUT, pass->how.recipe->hadamard, err);
    if (!status) status = fp4_treat_middle(&pass->how, middle, &pass->middle, err);
    return status ? status : take_stock(pass, &pass->middle, false, &pass->sums.middle, err);
}

static fp4_status run_stage(fp4_pass *pass, int stage, fp4_type type, fp4_error *err)
{
    const fp4_layer *layer = pass->how.loaded->layer;
    const fp4_group *groups = layer->stages[stage].groups, *last = &groups[layer->group_count - 1];
    int64_t columns = 0;
    for (const fp4_group *group = groups; group <= last; group++) columns += group->k;
    if (!pass->meter.timing) /* the unquantized pass */
        pass->column_maxima[stage] = fp4_arena_array(pass->how.arena, columns, sizeof(fp4_bf16));
    fp4_conversion *weights = &pass->weights[stage];
    fp4_status status = fp4_treat_weights(&pass->how, stage, weights, err);
    if (!status)
        status = make_room(pass, weights, pass->keeps_bytes, &pass->sums.weights[stage], err);
    pass->rows = fp4_spool_take(
        pass->how.spool, (last->output + last->m * last->n) * fp4_type_size(type), &status, err);
    return status ? status
                  : fp4_stream_stage(pass, stage, stage ? &pass->middle : &pass->input, type,
                                     pass->rows, err);
}

static fp4_status combine(fp4_pass *pass, fp4_type type, fp4_error *err)
{
    const fp4_loaded *loaded = pass->how.loaded;
    const fp4_routing *routing = &loaded->layer->routing;
    void *weights = NULL;
    fp4_status status = FP4_OK;
    if (loaded->slot_weights)
        status =
            fp4_fetch(loaded->pool.device, loaded->slot_weights,
                      routing->tokens * routing->slots * (int64_t)sizeof(float), &weights, err);
    pass->output = fp4_spool_take(
        pass->how.spool, fp4_layer_output_count(loaded->layer) * fp4_type_size(type), &status, err);
    const fp4_step step = fp4_combining_step(pass, type, routing->slot_rows, weights);
#pragma omp parallel for num_threads(loaded->stream.threads)
    for (int64_t row = 0; row < (status ? 0 : step.rows); row++)
        for (int64_t column = 0; column < step.columns; column++) fp4_step_at(&step, row, column);
    free(weights);
    return status;
}

fp4_status fp4_stream_pass(fp4_pass *pass, fp4_type type, fp4_error *err)
{
    const fp4_layer *layer = pass->how.loaded->layer;
    fp4_status status = pass->how.recipe->hadamard ? rotate_maxima(&pass->how, err) : FP4_OK;
    if (!status) status = fp4_treat_input(&pass->how, &pass->input, err);
    if (!status) status = take_stock(pass, &pass->input, pass->keeps_bytes, &pass->sums.input, err);
    for (int s = 0; !status && s < layer->stage_count; s++) {
        if (s > 0) status = take_middle(pass, err);
        if (!status) status = run_stage(pass, s, fp4_stage_type(layer, s, type), err);
    }
    pass->output = pass->rows;
    return status || !layer->settings->topk_ids ? status : combine(pass, type, err);
}
