#include "runner/chunked/piece.h"

#include "kernels/operand.h"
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
    const double values = loaded->chunking.budget / SHARES / BYTES_PER_VALUE;
    const int64_t k = fp4_round_up(group->k, WIDEST_ROTATION), n = rows_within(values, sides * k);
    return (fp4_group){rows_within(values, fp4_max(k, sides * fp4_min(n, group->n))), n, group->k};
}

fp4_status fp4_piece_load(fp4_piece *piece, const fp4_loaded *loaded,
                          const fp4_matrix_reader *readers, int sides, int64_t first, int64_t count,
                          fp4_error *err)
{
    const int64_t bytes = count * readers->k * (int64_t)sizeof(fp4_bf16);
    const fp4_device *device = piece->pool.device;
    fp4_status status = fp4_stop_is_asked() ? FP4_STOPPED : FP4_OK;
    piece->first = first;
    piece->count = count;
    for (int side = 0; !status && side < sides; side++) {
        fp4_bf16 *values = fp4_pool_take(&piece->pool, bytes);
        status = fp4_pool_check(&piece->pool, err);
        if (status) break;
        fp4_bf16 *host = fp4_calloc(bytes, 1);
        status =
            fp4_matrix_read_rows(&readers[side], first, count, loaded->chunking.threads, host, err);
        if (!status) status = device->backend->upload(device, values, host, bytes, err);
        free(host);
        fp4_operand_add(&piece->operand, values, count, readers->k);
    }
    fp4_note_activity();
    return status ? status : fp4_operand_scan(&piece->operand, &piece->pool, err);
}

/* `stored` is the first of the stored matrix's rows, each of `width` bytes. */
static uint8_t *upload_rows(fp4_piece *piece, const fp4_matrix_reader *reader,
                            const uint8_t *stored, int64_t width, fp4_status *status,
                            fp4_error *err)
{
    uint8_t *host = fp4_calloc(piece->count, width);
    for (int64_t row = 0; row < piece->count; row++)
        memcpy(host + row * width,
               stored + fp4_matrix_stored_row(reader, piece->first + row) * width, width);
    uint8_t *copy = fp4_pool_upload(&piece->pool, host, piece->count * width, status, err);
    free(host);
    return copy;
}

fp4_status fp4_piece_take_scales(fp4_piece *piece, const fp4_conversion *whole,
                                 const fp4_matrix_reader *readers, const int *matrices,
                                 fp4_error *err)
{
    piece->conversion = (fp4_conversion){&piece->operand, whole->recipe, whole->hadamard,
                                         piece->amax, whole->given ? &piece->prequantized : NULL};
    fp4_status status = FP4_OK;
    for (int side = 0; side < piece->operand.count; side++) {
        piece->amax[side] = whole->amax[matrices[side]];
        if (!whole->given) continue;
        const fp4_matrix *from = &whole->given->matrices[matrices[side]];
        const fp4_format format = whole->recipe->format;
        const int64_t blocks = fp4_row_blocks(format, from->k);
        fp4_operand_add(&piece->prequantized, NULL, piece->count, from->k);
        fp4_matrix *to = &piece->prequantized.matrices[side];
        to->tensor = from->tensor;
        to->codes = upload_rows(piece, &readers[side], from->codes, fp4_code_bytes(format, blocks),
                                &status, err);
        to->scales = upload_rows(piece, &readers[side], from->scales, blocks, &status, err);
    }
    return status;
}

static fp4_status download_bytes(const fp4_piece *piece, const fp4_matrix *from, fp4_matrix *to,
                                 fp4_error *err)
{
    const fp4_device *device = piece->pool.device;
    const int64_t across = fp4_row_blocks(from->format, from->k),
                  wide = fp4_code_bytes(from->format, across);
    to->tensor = from->tensor;
    const fp4_status status = device->backend->download(device, to->codes + piece->first * wide,
                                                        from->codes, piece->count * wide, err);
    return status ? status
                  : device->backend->download(device, to->scales + piece->first * across,
                                              from->scales, piece->count * across, err);
}

fp4_status fp4_piece_write_back(fp4_piece *piece, const fp4_conversion *whole, const int *matrices,
                                fp4_errors *rows, fp4_error *err)
{
    if (!rows && !whole->result.count) return FP4_OK;
    fp4_conversion *own = &piece->conversion;
    fp4_errors *errors = NULL;
    fp4_status status = fp4_convert(own, &piece->pool, err);
    if (!status && rows) status = fp4_conversion_errors(own, &errors, err);
    for (int side = 0; !status && side < piece->operand.count; side++) {
        if (errors)
            memcpy(rows + whole->source->matrices[matrices[side]].first_row + piece->first,
                   errors + side * piece->count, piece->count * sizeof *rows);
        if (whole->result.count)
            status = download_bytes(piece, &own->result.matrices[side],
                                    &whole->result.matrices[matrices[side]], err);
    }
    free(errors);
    return status;
}

void fp4_piece_close(fp4_piece *piece)
{
    fp4_operand_free(&piece->operand);
    fp4_operand_free(&piece->prequantized);
    fp4_operand_free(&piece->conversion.result);
    fp4_pool_release(&piece->pool);
}
