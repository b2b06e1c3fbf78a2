#include "runner/run/calibration.h"

/* The rows of a routed layer's groups, one after the other. */
static const fp4_bf16 *gather_rows(fp4_pass *pass, fp4_pool *pool, fp4_status *status,
                                   fp4_error *err)
{
    const fp4_loaded *loaded = pass->loaded;
    const fp4_operand *tokens = &loaded->input.values;
    const int64_t rows = loaded->layer->routing.rows, k = tokens->first.k;
    const fp4_map gather = {FP4_MAP_GATHER,
                            rows,
                            k,
                            fp4_pool_take(pool, rows * k * (int64_t)sizeof(fp4_bf16)),
                            tokens->data,
                            .source_rows = loaded->row_tokens};
    *status = fp4_pool_check(pool, err);
    if (!*status) pool->device->backend->map(&pass->queue, &gather);
    return gather.to;
}

static fp4_status take_inputs(fp4_pass *pass, fp4_pool *pool, fp4_calibration *all, fp4_error *err)
{
    const fp4_layer_plan *layer = pass->loaded->layer;
    fp4_status status = FP4_OK;
    const fp4_bf16 *gathered =
        layer->settings->topk_ids ? gather_rows(pass, pool, &status, err) : NULL;
    for (int g = 0; !status && g < layer->group_count; g++) {
        const fp4_group *group = &layer->gemms[0].groups[g];
        const fp4_bf16 *rows =
            gathered ? gathered : fp4_host_matrix(&pass->loaded->input.values, group->input).values;
        all[g] = (fp4_calibration){rows + group->first_row * group->k,
                                   fp4_fitted_rows(layer, pass->recipe, g)};
    }
    return status;
}

static fp4_status take_calibration(const fp4_loaded *loaded, fp4_calibration *all, fp4_error *err)
{
    const fp4_operand *given = &loaded->calibration.values;
    if (loaded->bad_calibration.text[0])
        return fp4_fail(err, FP4_ERR_INPUT, "%s", loaded->bad_calibration.text);
    for (int g = 0; g < loaded->layer->group_count; g++) {
        const fp4_matrix own = fp4_host_matrix(given, given->count > 1 ? g : 0);
        all[g] = (fp4_calibration){own.values, own.rows};
    }
    return FP4_OK;
}

/* Replaces a group's tokens by their middle. That is copied, so that the workspace can go. */
static fp4_status take_middle(fp4_pass *exact, int g, fp4_pool *pool, fp4_calibration *own,
                              fp4_error *err)
{
    const fp4_loaded *loaded = exact->loaded;
    const fp4_group *group = &loaded->layer->gemms[0].groups[g];
    const int64_t bytes = own->rows * group->n * (int64_t)sizeof(fp4_bf16);
    fp4_piece sides = {&loaded->weights[0], {g, loaded->layer->group_count - 1}, group->n};
    fp4_piece tokens = {.rows = own->rows, .pool.device = pool->device};
    fp4_weights *packed = NULL;
    void *middle = NULL, *copy = fp4_pool_take(pool, bytes);
    tokens.values.data = (uint8_t *)own->tokens;
    own->tokens = copy;
    fp4_status status = fp4_pool_check(pool, err);
    if (!status) status = fp4_piece_load(&sides, loaded, 2, err);
    if (!status)
        status = fp4_pass_pack(exact, 0, &sides.values, sides.part, NULL, NULL, &packed, err);
    if (!status) status = fp4_multiply_pieces(exact, packed, &tokens, NULL, FP4_BF16, &middle, err);
    if (!status) pool->device->backend->copy(&exact->queue, copy, middle, bytes);
    if (!status) status = pool->device->backend->finish(&exact->queue, err);
    fp4_weights_destroy(packed);
    fp4_piece_close(&tokens);
    fp4_piece_close(&sides);
    return status;
}

fp4_calibration *fp4_find_calibration(fp4_pass *pass, int gemm, fp4_pool *pool, fp4_status *status,
                                      fp4_error *err)
{
    const fp4_loaded *loaded = pass->loaded;
    const int groups = loaded->layer->group_count;
    fp4_calibration *all = fp4_arena_array(pass->arena, groups, sizeof *all);
    *status = loaded->layer->settings->calibration ? take_calibration(loaded, all, err)
                                                   : take_inputs(pass, pool, all, err);
    fp4_pass exact = {loaded,     &fp4_unquantized, FP4_BF16,
                      pass->pool, pass->arena,      .extreme_inputs = true};
    fp4_pass_start(&exact);
    for (int g = 0; !*status && gemm > 0 && g < groups; g++)
        if (all[g].rows > 0) *status = take_middle(&exact, g, pool, &all[g], err);
    return all;
}
