#include "kernels/operand.h"

#include <stdlib.h>

#include "quant/alloc.h"

void fp4_operand_add(fp4_operand *operand, const fp4_bf16 *values, int64_t rows, int64_t k)
{
    operand->matrices = fp4_grow(operand->matrices, operand->count, sizeof(fp4_matrix));
    fp4_matrix *matrix = &operand->matrices[operand->count++];
    *matrix = (fp4_matrix){.values = values, .rows = rows, .k = k, .first_row = operand->rows};
    operand->rows += rows;
    for (fp4_format format = 0; format < FP4_FORMAT_COUNT; format++) {
        matrix->first_block[format] = operand->blocks[format];
        operand->blocks[format] += rows * fp4_row_blocks(format, k);
    }
    operand->most_rows = fp4_max(operand->most_rows, rows);
}

fp4_status fp4_operand_place(fp4_operand *operand, fp4_pool *pool, fp4_error *err)
{
    const int64_t range_bytes = operand->count * (int64_t)sizeof(fp4_range);
    fp4_range *ranges = fp4_pool_take(pool, range_bytes);
    fp4_bf16 *row_amax = fp4_pool_take(pool, operand->rows * (int64_t)sizeof *row_amax);
    fp4_status status = fp4_pool_check(pool, err);
    if (status) return status;
    for (int i = 0; i < operand->count; i++) {
        operand->matrices[i].range = &ranges[i];
        operand->matrices[i].row_amax = row_amax + operand->matrices[i].first_row;
    }
    operand->on_device = fp4_pool_upload(
        pool, operand->matrices, operand->count * (int64_t)sizeof(fp4_matrix), &status, err);
    if (!status) pool->device->backend->fill(pool->device, ranges, 0, range_bytes);
    return status;
}

fp4_status fp4_operand_fetch_ranges(fp4_operand *operand, const fp4_device *device, fp4_error *err)
{
    const void *ranges = operand->count > 0 ? operand->matrices[0].range : NULL;
    return fp4_fetch(device, ranges, operand->count * (int64_t)sizeof(fp4_range),
                     (void **)&operand->ranges, err);
}

fp4_status fp4_operand_scan(fp4_operand *operand, fp4_pool *pool, fp4_error *err)
{
    const fp4_status status = fp4_operand_place(operand, pool, err);
    if (status) return status;
    pool->device->backend->scan(pool->device, operand);
    return fp4_operand_fetch_ranges(operand, pool->device, err);
}

fp4_status fp4_matrix_find_nonfinite(const fp4_device *device, const fp4_matrix *matrix,
                                     int64_t *index, float *value, fp4_error *err)
{
    enum { CHUNK = 1 << 16 };
    fp4_bf16 chunk[CHUNK];
    const int64_t total = matrix->rows * matrix->k;
    *index = -1;
    for (int64_t first = 0; first < total; first += CHUNK) {
        const int64_t count = fp4_min(CHUNK, total - first);
        const fp4_status status = device->backend->download(device, chunk, matrix->values + first,
                                                            count * sizeof *chunk, err);
        if (status) return status;
        for (int64_t i = 0; i < count; i++) {
            if ((chunk[i] & FP4_BF16_MAGNITUDE) < FP4_BF16_INF) continue;
            *index = first + i;
            *value = fp4_from_bf16(chunk[i]);
            return FP4_OK;
        }
    }
    return FP4_OK;
}

void fp4_operand_free(fp4_operand *operand)
{
    free(operand->matrices);
    free(operand->ranges);
    *operand = (fp4_operand){0};
}
