#include "io/source.h"

#include <stdlib.h>

#include "quant/alloc.h"

static const struct {
    const char *name;
    int size;
} stored_types[] = {
    [FP4_STORED_BF16] = {"bf16", 2},   [FP4_STORED_BITS] = {"bits", 2},
    [FP4_STORED_FP16] = {"fp16", 2},   [FP4_STORED_FP32] = {"fp32", 4},
    [FP4_STORED_FP64] = {"fp64", 8},   [FP4_STORED_INTEGER] = {"integer", 8},
    [FP4_STORED_NVFP4] = {"nvfp4", 0}, [FP4_STORED_MXFP4] = {"mxfp4", 0},
    [FP4_STORED_FP8] = {"fp8", 1},
};

fp4_status fp4_tensor_find(fp4_source *source, const char *name, bool integers, fp4_tensor *tensor,
                           fp4_error *err)
{
    *tensor = (fp4_tensor){.source = source, .name = fp4_text("%s", name)};
    const fp4_status status = source->describe(tensor, integers, err);
    if (status) fp4_error_prefix(err, "%s: tensor %s", source->path, name);
    return status;
}

void fp4_apply_column_factors(const fp4_tensor *tensor, int64_t first, int64_t count,
                              fp4_bf16 *values)
{
    const float *factors = tensor->column_factors;
    const int64_t k = fp4_dims_columns(&tensor->dims);
    for (int64_t i = 0; factors && i < count; i++)
        values[i] = fp4_to_bf16(fp4_from_bf16(values[i]) * factors[(first + i) % k]);
}

fp4_status fp4_examine_weight(const fp4_tensor *weight, fp4_input_scales *scales, fp4_error *err)
{
    const fp4_source *source = weight->source;
    *scales = (fp4_input_scales){0};
    if (!source->examine_weight || !source->examine_weight(weight, scales, err)) return FP4_OK;
    fp4_error_prefix(err, "%s: tensor %s", source->path, weight->name);
    return FP4_ERR_INPUT;
}

bool fp4_same_factors(const float *a, const float *b, int64_t k)
{
    for (int64_t i = 0; a && b && i < k; i++)
        if (a[i] != b[i]) return false;
    return !a == !b;
}

int fp4_stored_size(fp4_stored stored)
{
    return stored_types[stored].size;
}

const char *fp4_stored_name(fp4_stored stored)
{
    return stored_types[stored].name;
}

static void swap_bytes(uint8_t *raw, int64_t count, int size)
{
    for (int64_t i = 0; i < count; i++, raw += size)
        for (int low = 0, high = size - 1; low < high; low++, high--) {
            const uint8_t kept = raw[low];
            raw[low] = raw[high];
            raw[high] = kept;
        }
}

/* Converts the values to the host's byte order, and replaces fill values with NaN. */
static void normalize_stored(const fp4_tensor *tensor, void *raw, int64_t count)
{
    float *floats = raw;
    double *doubles = raw;
    if (tensor->swapped) swap_bytes(raw, count, fp4_stored_size(tensor->stored));
    for (int64_t i = 0; tensor->missing != 0 && i < count; i++) {
        if (tensor->stored == FP4_STORED_FP32 && floats[i] == tensor->missing) floats[i] = NAN;
        if (tensor->stored == FP4_STORED_FP64 && doubles[i] == tensor->missing) doubles[i] = NAN;
    }
}

/* Rounding to nearest fp32 first could turn a value near a bf16 tie into an exact tie. Rounding to
 * odd fp32 cannot, so the second rounding is then correct. */
fp4_bf16 fp4_double_to_bf16(double x)
{
    const float nearest = (float)x;
    if (isnan(x) || nearest == x) return fp4_to_bf16(nearest);
    const uint32_t toward_zero = fp4_bits(nearest) - (fabsf(nearest) > fabs(x));
    return fp4_to_bf16(fp4_float(toward_zero | 1));
}

void fp4_stored_to_bf16(const fp4_tensor *tensor, void *raw, int64_t count, fp4_bf16 *out)
{
    normalize_stored(tensor, raw, count);
    if (tensor->stored == FP4_STORED_FP64)
        for (int64_t i = 0; i < count; i++) out[i] = fp4_double_to_bf16(((double *)raw)[i]);
    else if (tensor->stored == FP4_STORED_FP32)
        for (int64_t i = 0; i < count; i++) out[i] = fp4_to_bf16(((float *)raw)[i]);
    else if (tensor->stored == FP4_STORED_FP16)
        for (int64_t i = 0; i < count; i++) out[i] = fp4_to_bf16(fp4_load(raw, i, FP4_FP16));
    else if (raw != out)
        memcpy(out, raw, count * sizeof *out);
}

void fp4_stored_to_fp32(const fp4_tensor *tensor, void *raw, int64_t count, float *out)
{
    const fp4_stored stored = tensor->stored;
    const fp4_type type = stored == FP4_STORED_FP32   ? FP4_FP32
                          : stored == FP4_STORED_FP16 ? FP4_FP16
                                                      : FP4_BF16;
    normalize_stored(tensor, raw, count);
    for (int64_t i = 0; i < count; i++)
        out[i] = stored == FP4_STORED_FP64 ? (float)((double *)raw)[i] : fp4_load(raw, i, type);
}
