#include "kernels/conversion.h"

#include <stdlib.h>

#include "kernels/operand.h"
#include "quant/alloc.h"

fp4_status fp4_find_maxima(const fp4_operand *operand, int hadamard, fp4_pool *pool, float *amax,
                           fp4_error *err)
{
    const fp4_device *device = pool->device;
    const int64_t bytes = operand->count * (int64_t)sizeof(fp4_range);
    void *rotated = NULL;
    if (hadamard) {
        fp4_range *ranges = fp4_pool_take(pool, bytes);
        fp4_status status = fp4_pool_check(pool, err);
        if (status) return status;
        device->backend->fill(device, ranges, 0, bytes);
        device->backend->scan_rotated(device, operand, hadamard, ranges);
        status = fp4_fetch(device, ranges, bytes, &rotated, err);
        if (status) return status;
    }
    const fp4_range *found = rotated ? rotated : operand->ranges;
    for (int i = 0; i < operand->count; i++) amax[i] = fp4_from_bf16(found[i].amax);
    free(rotated);
    return FP4_OK;
}

bool fp4_conversion_is_plain(const fp4_conversion *conversion)
{
    const fp4_operand *source = conversion->source;
    bool plain =
        fp4_recipe_is_plain(conversion->recipe) && !conversion->hadamard && !conversion->given;
    for (int i = 0; plain && i < source->count; i++)
        plain = conversion->amax[i] == fp4_from_bf16(source->ranges[i].amax);
    return plain;
}

static void set_scales(const fp4_conversion *conversion, int index, fp4_matrix *matrix)
{
    const fp4_recipe *recipe = conversion->recipe;
    const float amax = conversion->amax[index];
    matrix->converted = true;
    matrix->format = recipe->format;
    matrix->tensor = recipe->tensor_scales(amax, recipe->top);
    if (conversion->given) matrix->tensor = conversion->given->matrices[index].tensor;
    const bool is_mxfp4 = fp4_recipe_is_fp4(recipe) && recipe->format == FP4_MXFP4;
    matrix->factor = is_mxfp4 ? fp4_late_factor(FP4_MXFP4, amax) : matrix->tensor.decode;
}

static fp4_status lay_out(fp4_conversion *conversion, fp4_pool *pool, fp4_error *err)
{
    const fp4_operand *source = conversion->source;
    const fp4_format format = conversion->recipe->format;
    const bool is_fp4 = fp4_recipe_is_fp4(conversion->recipe);
    fp4_operand *result = &conversion->result;
    for (const fp4_matrix *from = source->matrices; from < source->matrices + source->count; from++)
        fp4_operand_add(result, NULL, from->rows,
                        fp4_round_up(from->k, fp4_max(conversion->hadamard, 1)));
    const int64_t wide_bytes =
        result->blocks[format] * fp4_block_size(format) * (int64_t)sizeof(fp4_bf16);
    uint8_t *bytes = fp4_pool_take(pool, is_fp4 ? fp4_canonical_bytes(format, result) : wide_bytes);
    conversion->spare_ranges = fp4_pool_take(pool, source->count * (int64_t)sizeof(fp4_range));
    const fp4_status status = fp4_pool_check(pool, err);
    if (status) return status;
    for (int i = 0; i < result->count; i++) {
        fp4_matrix *matrix = &result->matrices[i];
        set_scales(conversion, i, matrix);
        if (is_fp4) matrix->codes = bytes + fp4_codes_at(format, matrix, 0);
        if (is_fp4) matrix->scales = bytes + fp4_scales_at(format, result, matrix, 0);
        if (!is_fp4)
            matrix->values =
                (fp4_bf16 *)bytes + matrix->first_block[format] * fp4_block_size(format);
    }
    return fp4_operand_place(result, pool, err);
}

static void copy_given(const fp4_conversion *conversion)
{
    const fp4_device *device = conversion->device;
    for (int i = 0; i < conversion->result.count; i++) {
        const fp4_matrix *from = &conversion->given->matrices[i],
                         *to = &conversion->result.matrices[i];
        const int64_t blocks = to->rows * fp4_row_blocks(to->format, to->k);
        device->backend->copy(device, to->codes, from->codes, fp4_code_bytes(to->format, blocks));
        device->backend->copy(device, to->scales, from->scales, blocks);
    }
}

/* MXFP4 kernels choose their route by the range of the scales. */
static bool needs_range(const fp4_conversion *conversion)
{
    return fp4_recipe_is_fp4(conversion->recipe) && conversion->recipe->format == FP4_MXFP4;
}

static void queue(const fp4_conversion *conversion)
{
    const fp4_device *device = conversion->device;
    const fp4_operand *source = conversion->source, *result = &conversion->result;
    if (conversion->given)
        copy_given(conversion);
    else if (fp4_conversion_is_plain(conversion))
        device->backend->quantize(device, source, conversion->recipe->format,
                                  result->matrices->codes);
    else
        device->backend->convert(device, source, result, conversion->recipe->rule,
                                 conversion->hadamard);
    if (needs_range(conversion)) device->backend->scan(device, result);
}

fp4_status fp4_convert(fp4_conversion *conversion, fp4_pool *pool, fp4_error *err)
{
    conversion->device = pool->device;
    fp4_status status = lay_out(conversion, pool, err);
    if (status) return status;
    queue(conversion);
    status = fp4_operand_fetch_ranges(&conversion->result, pool->device, err);
    for (int i = 0; !status && !needs_range(conversion) && i < conversion->result.count; i++)
        conversion->result.ranges[i].amax = fp4_to_bf16(conversion->amax[i]);
    return status;
}

void fp4_conversion_repeat(const void *context, int turn)
{
    const fp4_conversion *conversion = context;
    const fp4_device *device = conversion->device;
    if (fp4_recipe_scales_tensors(conversion->recipe) && !conversion->given) {
        if (conversion->hadamard)
            device->backend->scan_rotated(device, conversion->source, conversion->hadamard,
                                          conversion->spare_ranges);
        else
            device->backend->scan(device, conversion->source);
    }
    queue(conversion);
}

fp4_status fp4_conversion_errors(const fp4_conversion *conversion, fp4_errors **rows,
                                 fp4_error *err)
{
    const fp4_device *device = conversion->device;
    const int64_t bytes = conversion->result.rows * (int64_t)sizeof **rows;
    fp4_pool pool = {.device = device};
    fp4_errors *found = fp4_pool_take(&pool, bytes);
    fp4_status status = fp4_pool_check(&pool, err);
    if (!status)
        device->backend->measure(device, conversion->source, &conversion->result,
                                 conversion->hadamard, found);
    if (!status) status = fp4_fetch(device, found, bytes, (void **)rows, err);
    fp4_pool_release(&pool);
    return status;
}
