/* One GEMM of a chunked layer. Each piece of its weights is read and packed once, and meets every
 * piece of its group's input. */
#include "runner/chunked/chunked.h"

#include "runner/measure/metrics.h"

typedef struct {
    fp4_pass *pass;
    int gemm, g;
    fp4_type type;
    int64_t k_before;    /* of earlier groups */
    fp4_piece piece;     /* of the weights */
    fp4_weights *packed; /* that piece */
} position;

static const fp4_group *group_at(const position *at)
{
    return &at->pass->loaded->layer->gemms[at->gemm].groups[at->g];
}

static fp4_status store(const position *at, const fp4_piece *tokens, const void *sums,
                        fp4_error *err)
{
    const fp4_group *group = group_at(at);
    const int64_t size = fp4_type_size(at->type), width = at->piece.rows * size;
    const int64_t corner = group->output + (tokens->part.first_row - group->first_row) * group->n +
                           at->piece.part.first_row;
    char *host = NULL;
    const fp4_status status =
        fp4_fetch(&at->pass->queue, sums, tokens->rows * width, (void **)&host, err);
    for (int64_t row = 0; !status && row < tokens->rows; row++)
        memcpy((char *)at->pass->rows + (corner + row * group->n) * size, host + row * width,
               width);
    free(host);
    return status;
}

static fp4_status raise_column_maxima(const position *at, fp4_piece *tokens, fp4_error *err)
{
    fp4_queue *queue = &at->pass->queue;
    const int64_t k = group_at(at)->k, bytes = k * (int64_t)sizeof(fp4_bf16);
    fp4_bf16 *found = fp4_pool_take(&tokens->pool, bytes), *own = NULL;
    fp4_bf16 *all = at->pass->column_maxima[at->gemm] + at->k_before;
    fp4_status status = fp4_pool_check(&tokens->pool, err);
    if (!status)
        fp4_queue_column_maxima(queue, (fp4_bf16 *)tokens->values.data, NULL, tokens->rows, k,
                                found);
    if (!status) status = fp4_fetch(queue, found, bytes, (void **)&own, err);
    for (int64_t i = 0; !status && i < k; i++) all[i] = (fp4_bf16)fp4_max(all[i], own[i]);
    free(own);
    return status;
}

static fp4_status multiply_by_inputs(const position *at, int64_t step, fp4_error *err)
{
    fp4_pass *pass = at->pass;
    const fp4_group *group = group_at(at);
    const float *amax = &pass->inputs[at->gemm].amax[group->input];
    fp4_status status = FP4_OK;
    for (int64_t row = 0; !status && row < group->m; row += step) {
        fp4_piece tokens = {fp4_pass_inputs(pass, at->gemm),
                            {group->input, .first_row = group->first_row + row},
                            fp4_min(step, group->m - row),
                            at->gemm ? NULL : pass->loaded->layer->routing.row_tokens};
        void *sums = NULL;
        status = fp4_piece_load(&tokens, pass->loaded, 1, err);
        if (!status && at->piece.part.first_row == 0 && pass->column_maxima[at->gemm])
            status = raise_column_maxima(at, &tokens, err);
        if (!status)
            status = fp4_multiply_pieces(pass, at->packed, &tokens, amax, at->type, &sums, err);
        if (!status) status = store(at, &tokens, sums, err);
        fp4_piece_close(&tokens);
        fp4_tempfile_evict(pass->tempfile);
    }
    return status;
}

static fp4_status pack_piece(position *at, const float *amax, fp4_error *err)
{
    fp4_pass *pass = at->pass;
    const fp4_layer_plan *layer = pass->loaded->layer;
    fp4_piece *piece = &at->piece;
    const bool as_stored = fp4_runs_prequantized(layer, at->gemm, pass->recipe);
    fp4_status status = fp4_piece_load(piece, pass->loaded, layer->gemms[at->gemm].sides, err);
    if (!status && as_stored)
        status = fp4_piece_load_codes(piece, pass->loaded, pass->recipe->weights->format, err);
    if (!status)
        status = fp4_pass_pack(pass, at->gemm, &piece->values, piece->part,
                               as_stored ? piece->stored : NULL, amax, &at->packed, err);
    if (status) return status;
    return fp4_record(pass, &pass->weights[at->gemm], &piece->whole->values,
                      &at->packed->conversion, piece->part, err);
}

/* A group with no rows of weights still has one piece, for its tensor scales. */
static fp4_status run_group(position *at, const float *amax, fp4_error *err)
{
    const fp4_loaded *loaded = at->pass->loaded;
    const fp4_layer_plan *layer = loaded->layer;
    const fp4_group *group = group_at(at),
                    max = fp4_piece_shape(loaded, group, layer->gemms[at->gemm].sides);
    fp4_status status = FP4_OK;
    if (group->m == 0 && !fp4_needs_conversion(&at->pass->weights[at->gemm])) return FP4_OK;
    for (int64_t first = 0; !status && first < fp4_max(group->n, 1); first += max.n) {
        at->piece = (fp4_piece){&loaded->weights[at->gemm],
                                {at->g, layer->group_count - 1, first},
                                fp4_min(max.n, group->n - first)};
        at->packed = NULL;
        status = pack_piece(at, amax, err);
        if (!status) status = multiply_by_inputs(at, max.m, err);
        fp4_weights_destroy(at->packed);
        fp4_piece_close(&at->piece);
    }
    return status;
}

fp4_status fp4_chunked_gemm(fp4_pass *pass, int gemm, fp4_type type, fp4_error *err)
{
    position at = {pass, gemm, 0, type};
    fp4_status status = fp4_start_record(pass, gemm, true, err);
    const float *amax = fp4_rotated_maxima(pass, &pass->loaded->weights[gemm], &status, err);
    for (; !status && at.g < pass->loaded->layer->group_count; at.g++) {
        status = run_group(&at, amax, err);
        at.k_before += group_at(&at)->k;
    }
    return status;
}
