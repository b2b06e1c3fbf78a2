#include "runner/chunked/piece.h"

#include "runner/ranks/signals.h"

enum {
    MAX_VALUES = 64 << 20, /* of an operand's piece, or a product's, which pass through the host */
    MIN_ROWS = 16,         /* the tiles of `nvfp4-2d` must stay whole */
    TILE_ROWS = 256,
    WIDEST_ROTATION = 128,
    BYTES_PER_VALUE = 8, /* as it was read, converted, and laid out for a kernel; or as sums */
    SHARES = 4,          /* of the budget: weights, inputs, outputs, and a kernel's scratch */
};

static int64_t rows_within(double values, int64_t width)
{
    const int64_t rows = (int64_t)fmin(values, MAX_VALUES) / fp4_max(width, 1);
    const int64_t unit = rows >= TILE_ROWS ? TILE_ROWS : MIN_ROWS;
    return fp4_max(rows / unit * unit, MIN_ROWS);
}

fp4_group fp4_piece_shape(const fp4_loaded *loaded, const fp4_group *group, int sides)
{
    const double budget = fp4_is_chunked(loaded)
                              ? loaded->chunking.budget
                              : (double)loaded->pool.device->memory_bytes / SHARES;
    const double values = budget / SHARES / BYTES_PER_VALUE;
    const int64_t k = fp4_round_up(group->k, WIDEST_ROTATION), n = rows_within(values, sides * k);
    return (fp4_group){rows_within(values, fp4_max(k, sides * fp4_min(n, group->n))), n, group->k};
}

static fp4_matrix_reader reader_of(const fp4_piece *piece, const fp4_layer_plan *layer, int side)
{
    const fp4_loaded_operand *whole = piece->whole;
    const int index = fp4_matrix_in_whole(piece->part, side);
    if (whole->role == FP4_MIDDLE) {
        const fp4_matrix matrix = fp4_host_matrix(&whole->values, index);
        return (fp4_matrix_reader){matrix.rows, matrix.k, matrix.values};
    }
    const int each_side = fp4_matrix_count(&layer->arguments[whole->role]);
    fp4_matrix_reader reader =
        fp4_matrix_reader_of(layer, whole->role + index / each_side, index % each_side);
    reader.source_rows = piece->source_rows;
    return reader;
}

static const void *read_side(fp4_piece *piece, const fp4_loaded *loaded, int side,
                             fp4_status *status, fp4_error *err)
{
    const fp4_matrix_reader reader = reader_of(piece, loaded->layer, side);
    const int64_t bytes = piece->rows * reader.k * (int64_t)sizeof(fp4_bf16);
    fp4_bf16 *host = fp4_calloc(bytes, 1);
    *status = fp4_matrix_read_rows(&reader, piece->part.first_row, piece->rows,
                                   loaded->chunking.threads, host, err);
    const void *values = fp4_pool_upload(&piece->pool, host, bytes, status, err);
    free(host);
    return values;
}

fp4_status fp4_piece_load(fp4_piece *piece, const fp4_loaded *loaded, int sides, fp4_error *err)
{
    piece->pool.device = loaded->pool.device;
    if (fp4_stop_is_asked()) return FP4_STOPPED;
    fp4_status status = fp4_operand_start(&piece->values, sides, &fp4_recipes[FP4_RULE_NONE], err);
    for (int side = 0; !status && side < sides; side++) {
        const fp4_matrix whole =
            fp4_host_matrix(&piece->whole->values, fp4_matrix_in_whole(piece->part, side));
        const void *values = fp4_is_chunked(loaded)
                                 ? read_side(piece, loaded, side, &status, err)
                                 : whole.values + piece->part.first_row * whole.k;
        fp4_operand_add(&piece->values, values, piece->rows, whole.k, whole.k);
    }
    fp4_note_activity();
    return status;
}

/* `stored` is the first of the stored matrix's rows, each of `width` bytes. */
static uint8_t *upload_rows(fp4_piece *piece, const fp4_matrix_reader *reader,
                            const uint8_t *stored, int64_t width, fp4_status *status,
                            fp4_error *err)
{
    uint8_t *host = fp4_calloc(piece->rows, width);
    for (int64_t row = 0; row < piece->rows; row++)
        memcpy(host + row * width,
               stored + fp4_matrix_stored_row(reader, piece->part.first_row + row) * width, width);
    uint8_t *copy = fp4_pool_upload(&piece->pool, host, piece->rows * width, status, err);
    free(host);
    return copy;
}

fp4_status fp4_piece_load_codes(fp4_piece *piece, const fp4_loaded *loaded, fp4_format format,
                                fp4_error *err)
{
    fp4_status status = FP4_OK;
    for (int side = 0; side < piece->values.count; side++) {
        const fp4_matrix_reader reader = reader_of(piece, loaded->layer, side);
        const int64_t blocks = fp4_row_blocks(format, reader.k);
        fp4_stored_codes *own = &piece->stored[side];
        *own = piece->whole->stored[fp4_matrix_in_whole(piece->part, side)];
        own->codes =
            upload_rows(piece, &reader, own->codes, fp4_code_bytes(format, blocks), &status, err);
        own->scales = upload_rows(piece, &reader, own->scales, blocks, &status, err);
    }
    return status;
}

void fp4_piece_close(fp4_piece *piece)
{
    fp4_operand_free(&piece->values);
    fp4_pool_release(&piece->pool);
}

static fp4_status sweep_matrix(const fp4_loaded *loaded, const fp4_loaded_operand *operand,
                               int index, int hadamard, float *amax, fp4_error *err)
{
    const fp4_extent matrix = fp4_extent_of(&operand->values, index);
    const int64_t step = fp4_piece_shape(loaded, &(fp4_group){.k = matrix.k}, 1).n;
    fp4_status status = FP4_OK;
    for (int64_t first = 0; !status && first < matrix.rows; first += step) {
        fp4_piece piece = {
            operand, {index, .first_row = first}, fp4_min(step, matrix.rows - first)};
        status = fp4_piece_load(&piece, loaded, 1, err);
        if (!status)
            status =
                fp4_raise_maxima(loaded, operand, &piece.values, piece.part, hadamard, amax, err);
        fp4_piece_close(&piece);
    }
    return status;
}

fp4_status fp4_find_maxima(const fp4_loaded *loaded, const fp4_loaded_operand *operand,
                           int hadamard, float *amax, fp4_error *err)
{
    if (!fp4_is_chunked(loaded))
        return fp4_raise_maxima(loaded, operand, &operand->values, (fp4_part){0}, hadamard, amax,
                                err);
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < operand->values.count; i++)
        status = sweep_matrix(loaded, operand, i, hadamard, amax, err);
    return status;
}
