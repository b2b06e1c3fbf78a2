#include "io/slice.h"

typedef struct {
    fp4_source base;
    const fp4_tensor *whole;
} slice_source;

static const fp4_tensor *whole_of(const fp4_tensor *slice)
{
    return ((const slice_source *)slice->source)->whole;
}

static fp4_status read_slice(const fp4_tensor *slice, int64_t first, int64_t count, fp4_bf16 *out,
                             fp4_error *err)
{
    const fp4_tensor *whole = whole_of(slice);
    return whole->source->read(whole, slice->start + first, count, out, err);
}

static fp4_status read_quantized(const fp4_tensor *slice, int64_t matrix, uint8_t *codes,
                                 uint8_t *scales, float *tensor_scales, fp4_error *err)
{
    const fp4_tensor *whole = whole_of(slice);
    const int64_t own = slice->start / fp4_max(fp4_dims_count(&slice->dims), 1);
    return whole->source->read_quantized(whole, own, codes, scales, tensor_scales, err);
}

fp4_tensor fp4_slice_of(const fp4_tensor *whole, int64_t start, fp4_dims dims, fp4_arena *arena)
{
    slice_source *source = fp4_arena_array(arena, 1, sizeof *source);
    *source = (slice_source){{.path = whole->source->path,
                              .is_made_up = whole->source->is_made_up,
                              .read = read_slice,
                              .read_quantized = read_quantized},
                             whole};
    return (fp4_tensor){
        &source->base,     whole->name,   dims, whole->stored, .concurrent = whole->concurrent,
        .key = whole->key, .start = start};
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
