/* One product of a chunked layer. Each piece of its weights is read once, and meets every piece of
 * its group's input. */
#include "runner/chunked/chunked.h"

#include "kernels/operand.h"

typedef struct {
    fp4_pass *pass;
    int gemm, g;
    const fp4_conversion *inputs;
    fp4_type type;
    char *output;
    int64_t columns_before; /* the N of earlier groups, which is where the group's biases begin */
    int64_t k_before;
} position;

static const fp4_group *group_at(const position *at)
{
    return &at->pass->quant.loaded->layer->gemms[at->gemm].groups[at->g];
}

/* The two pieces are a layer of one group. */
static fp4_status multiply(const position *at, fp4_piece *tokens, fp4_piece *weights, void **sums,
                           fp4_error *err)
{
    fp4_pass *pass = at->pass;
    fp4_group group = {tokens->count, weights->count, group_at(at)->k};
    fp4_layer_plan layer = *pass->quant.loaded->layer;
    layer.group_count = 1;
    layer.gemms[at->gemm].groups = &group;
    fp4_loaded loaded = {.layer = &layer};
    const fp4_gemm_plan *gemm = &layer.gemms[at->gemm];
    for (fp4_role role = gemm->biases; role < gemm->biases + gemm->sides; role++)
        if (pass->quant.loaded->biases[role])
            loaded.biases[role] =
                pass->quant.loaded->biases[role] + at->columns_before + weights->first;

    fp4_arena arena = {0};
    const fp4_quant_context quant = {&loaded, pass->quant.recipe, &tokens->pool, &arena};
    const bool converted = weights->conversion.result.count;
    const fp4_status status =
        fp4_run_gemm(&quant, at->gemm, &tokens->conversion, &weights->conversion, at->type,
                     &pass->totals, sums, err);
    /* If the product converted the weights, that memory goes with these tokens. */
    if (!converted) fp4_operand_free(&weights->conversion.result);
    fp4_arena_free(&arena);
    return status;
}

static fp4_status store(const position *at, const fp4_piece *tokens, const fp4_piece *weights,
                        const void *sums, fp4_error *err)
{
    const fp4_group *group = group_at(at);
    const int64_t size = fp4_type_size(at->type), width = weights->count * size;
    const int64_t corner =
        group->output + (tokens->first - group->first_row) * group->n + weights->first;
    char *host = NULL;
    const fp4_status status =
        fp4_fetch(tokens->pool.device, sums, tokens->count * width, (void **)&host, err);
    for (int64_t row = 0; !status && row < tokens->count; row++)
        memcpy(at->output + (corner + row * group->n) * size, host + row * width, width);
    free(host);
    return status;
}

static fp4_status raise_column_maxima(const position *at, fp4_piece *tokens, fp4_error *err)
{
    const fp4_device *device = tokens->pool.device;
    const int64_t k = group_at(at)->k, bytes = k * (int64_t)sizeof(fp4_bf16);
    fp4_bf16 *own = NULL, *all = at->pass->column_maxima[at->gemm] + at->k_before;
    const fp4_step step = {FP4_STEP_COLUMN_MAXIMA,
                           1,
                           k,
                           fp4_pool_take(&tokens->pool, bytes),
                           tokens->operand.matrices->values,
                           .height = tokens->count};
    fp4_status status = fp4_pool_check(&tokens->pool, err);
    if (!status) device->backend->map(device, &step);
    if (!status) status = fp4_fetch(device, step.to, bytes, (void **)&own, err);
    for (int64_t i = 0; !status && i < k; i++) all[i] = (fp4_bf16)fp4_max(all[i], own[i]);
    free(own);
    return status;
}

static fp4_status multiply_by_inputs(const position *at, fp4_piece *weights, int64_t step,
                                     fp4_error *err)
{
    const fp4_loaded *loaded = at->pass->quant.loaded;
    const fp4_group *group = group_at(at);
    fp4_matrix_reader reader =
        fp4_chunked_reader(loaded->layer, at->inputs->source, FP4_INPUT, group->input);
    reader.source_rows = at->gemm == 0 ? loaded->layer->routing.row_tokens : NULL;
    fp4_status status = FP4_OK;
    for (int64_t row = 0; !status && row < group->m; row += step) {
        fp4_piece tokens = {.pool.device = loaded->pool.device};
        void *sums = NULL;
        status = fp4_piece_load(&tokens, loaded, &reader, 1, group->first_row + row,
                                fp4_min(step, group->m - row), err);
        if (!status)
            status = fp4_piece_take_scales(&tokens, at->inputs, &reader, &group->input, err);
        if (!status && weights->first == 0 && at->pass->column_maxima[at->gemm])
            status = raise_column_maxima(at, &tokens, err);
        if (!status) status = multiply(at, &tokens, weights, &sums, err);
        if (!status) status = store(at, &tokens, weights, sums, err);
        fp4_piece_close(&tokens);
        fp4_tempfile_evict(at->pass->quant.tempfile);
    }
    return status;
}

/* A group with no rows of weights still has one piece, for its tensor scales. */
static fp4_status run_group(const position *at, fp4_error *err)
{
    const fp4_loaded *loaded = at->pass->quant.loaded;
    const fp4_gemm_plan *gemm = &loaded->layer->gemms[at->gemm];
    const fp4_conversion *whole = &at->pass->weights[at->gemm];
    const fp4_group *group = group_at(at), max = fp4_piece_shape(loaded, group, gemm->sides);
    const int matrices[2] = {at->g, loaded->layer->group_count + at->g};
    fp4_errors *errors = at->pass->sums.weights[at->gemm];
    fp4_matrix_reader readers[2];
    for (int side = 0; side < gemm->sides; side++)
        readers[side] = fp4_matrix_reader_of(loaded->layer, gemm->weights + side, at->g);
    fp4_status status = FP4_OK;
    if (group->m == 0 && !errors && !whole->result.count) return FP4_OK;
    for (int64_t first = 0; !status && first < fp4_max(group->n, 1); first += max.n) {
        fp4_piece weights = {.pool.device = loaded->pool.device};
        status = fp4_piece_load(&weights, loaded, readers, gemm->sides, first,
                                fp4_min(max.n, group->n - first), err);
        if (!status) status = fp4_piece_take_scales(&weights, whole, readers, matrices, err);
        if (!status) status = fp4_piece_write_back(&weights, whole, matrices, errors, err);
        if (!status) status = multiply_by_inputs(at, &weights, max.m, err);
        fp4_piece_close(&weights);
    }
    return status;
}

fp4_status fp4_chunked_gemm(fp4_pass *pass, int gemm, const fp4_conversion *inputs, fp4_type type,
                            char *output, fp4_error *err)
{
    position at = {pass, gemm, 0, inputs, type, output};
    fp4_status status = FP4_OK;
    for (; !status && at.g < pass->quant.loaded->layer->group_count; at.g++) {
        status = run_group(&at, err);
        at.columns_before += group_at(&at)->n;
        at.k_before += group_at(&at)->k;
    }
    return status;
}
