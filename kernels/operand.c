#include "kernels/operand.h"

#include <stdlib.h>

enum { PARTIALS_IN_ALL = 4096 };

fp4_status fp4_operand_start(fp4_operand *operand, int count, const fp4_recipe *recipe,
                             fp4_error *err)
{
    fp4_status status = FP4_OK;
    *operand = (fp4_operand){.rule = recipe->rule, .format = recipe->format};
    if (count > 1) operand->extents = fp4_host_array(count, sizeof(fp4_extent), &status, err);
    return status;
}

static int64_t end_of_values(const fp4_operand *operand)
{
    if (operand->count == 0) return 0;
    const fp4_extent last = fp4_extent_of(operand, operand->count - 1);
    return last.values_at + last.rows * last.stride * (int64_t)sizeof(fp4_bf16);
}

void fp4_operand_add(fp4_operand *operand, const void *values, int64_t rows, int64_t k,
                     int64_t stride)
{
    if (!operand->data) operand->data = (uint8_t *)values;
    fp4_extent extent = {rows, k, stride, .first_row = operand->rows};
    extent.values_at =
        values ? (int64_t)((uintptr_t)values - (uintptr_t)operand->data) : end_of_values(operand);
    for (fp4_format format = 0; format < FP4_FORMAT_COUNT; format++) {
        extent.first_block[format] = operand->blocks[format];
        operand->blocks[format] += rows * fp4_row_blocks(format, k);
    }
    operand->rows += rows;
    operand->most_rows = fp4_max(operand->most_rows, rows);
    if (operand->extents) operand->extents[operand->count] = extent;
    if (operand->count++ == 0) operand->first = extent;
}

fp4_status fp4_operand_start_as(fp4_operand *operand, const fp4_operand *other,
                                const fp4_recipe *recipe, fp4_error *err)
{
    const fp4_status status = fp4_operand_start(operand, other->count, recipe, err);
    for (int i = 0; !status && i < other->count; i++) {
        const fp4_extent own = fp4_extent_of(other, i);
        fp4_operand_add(operand, other->data ? other->data + own.values_at : NULL, own.rows, own.k,
                        own.stride);
    }
    return status;
}

fp4_status fp4_operand_upload(fp4_operand *operand, fp4_pool *pool, fp4_error *err)
{
    fp4_status status = FP4_OK;
    if (operand->extents)
        operand->device_extents = fp4_pool_upload(
            pool, operand->extents, operand->count * (int64_t)sizeof(fp4_extent), &status, err);
    return status;
}

void fp4_operand_resize(fp4_operand *operand, int64_t rows, int64_t stride)
{
    operand->rows = operand->most_rows = operand->first.rows = rows;
    operand->first.stride = stride;
    for (fp4_format format = 0; format < FP4_FORMAT_COUNT; format++)
        operand->blocks[format] = rows * fp4_row_blocks(format, operand->first.k);
}

static int most_partials(const fp4_operand *operand)
{
    return (int)fp4_min(FP4_MOST_PARTIALS, fp4_ceil_div(PARTIALS_IN_ALL, operand->count));
}

/* Gives the size, and sets the offsets of the three arrays. */
static int64_t lay_out_scan(const fp4_operand *operand, int64_t at[3])
{
    const int64_t count = operand->count;
    int64_t bytes = 0;
    at[0] = fp4_take_room(&bytes, count * (int64_t)sizeof(fp4_scaling));
    at[1] = fp4_take_room(&bytes, count * most_partials(operand) * (int64_t)sizeof(fp4_range));
    at[2] = fp4_take_room(&bytes, operand->rows * (int64_t)sizeof(fp4_bf16));
    return bytes;
}

int64_t fp4_scan_bytes(const fp4_operand *operand)
{
    return lay_out_scan(operand, (int64_t[3]){0});
}

void fp4_operand_bind_scan(fp4_operand *operand, uint8_t *memory)
{
    int64_t at[3];
    lay_out_scan(operand, at);
    operand->scalings = (fp4_scaling *)(memory + at[0]);
    operand->partials = (fp4_range *)(memory + at[1]);
    operand->row_amax = (fp4_bf16 *)(memory + at[2]);
    /* A small scan is quickest with no more than one block on each multiprocessor. */
    const bool small = operand->count == 1 && operand->rows * operand->first.k < 1 << 23;
    operand->partial_count =
        (int)fp4_min(most_partials(operand) >> small, fp4_max(operand->most_rows, 1));
}

fp4_status fp4_operand_start_converted(fp4_operand *to, const fp4_operand *from, int hadamard,
                                       fp4_error *err)
{
    const fp4_status status = fp4_operand_start(to, from->count, &fp4_recipes[from->rule], err);
    to->converted = true;
    for (int i = 0; !status && i < from->count; i++) {
        const fp4_extent extent = fp4_extent_of(from, i);
        const int64_t k = fp4_round_up(extent.k, fp4_max(hadamard, 1));
        fp4_operand_add(to, NULL, extent.rows, k, k);
    }
    return status;
}

void fp4_operand_bind_converted(fp4_operand *to, const fp4_operand *from, uint8_t *data)
{
    to->data = data;
    to->used_rows = from->used_rows;
    to->row_amax = from->row_amax;
    to->partials = from->partials;
    to->partial_count = from->partial_count;
    to->scalings = from->scalings;
}

int64_t fp4_converted_bytes(const fp4_operand *operand)
{
    const int64_t blocks = operand->blocks[operand->format];
    return fp4_has_codes(operand) ? fp4_code_bytes(operand->format, blocks) + blocks
                                  : end_of_values(operand);
}

void fp4_operand_free(fp4_operand *operand)
{
    free(operand->extents);
    *operand = (fp4_operand){0};
}
