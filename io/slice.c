#include "io/slice.h"

static fp4_status read_slice(const fp4_tensor *slice, int64_t first, int64_t count, fp4_bf16 *out,
                             fp4_error *err)
{
    const fp4_tensor *whole = slice->whole;
    return whole->source->read(whole, slice->start + first, count, out, err);
}

static fp4_status read_quantized(const fp4_tensor *slice, int64_t matrix, uint8_t *codes,
                                 uint8_t *scales, float *tensor_scales, fp4_error *err)
{
    const fp4_tensor *whole = slice->whole;
    const int64_t own = slice->start / fp4_max(fp4_dims_count(&slice->dims), 1);
    return whole->source->read_quantized(whole, own, codes, scales, tensor_scales, err);
}

fp4_tensor fp4_slice_of(const fp4_tensor *whole, int64_t start, fp4_dims dims, fp4_arena *arena)
{
    fp4_source *source = fp4_arena_array(arena, 1, sizeof *source);
    *source = (fp4_source){whole->source->path, whole->source->is_made_up, .read = read_slice,
                           .read_quantized = read_quantized};
    return (fp4_tensor){source,
                        whole->name,
                        dims,
                        whole->stored,
                        .concurrent = whole->concurrent,
                        .key = whole->key,
                        .whole = whole,
                        .start = start};
}

fp4_dims fp4_index_in_file(const fp4_tensor *tensor, fp4_dims index)
{
    if (!tensor->whole) return index;
    const int64_t flat = index.size[0] * fp4_dims_columns(&tensor->dims) + index.size[1];
    return fp4_dims_locate(&tensor->whole->dims, tensor->start + flat);
}

static fp4_status read_zeros(const fp4_tensor *tensor, int64_t first, int64_t count, fp4_bf16 *out,
                             fp4_error *err)
{
    memset(out, 0, count * sizeof *out);
    return FP4_OK;
}

fp4_tensor fp4_zeros(fp4_dims dims)
{
    static fp4_source source = {.path = "zeros", .is_made_up = true, .read = read_zeros};
    return (fp4_tensor){&source, .dims = dims, .concurrent = true};
}
