#include "io/checkpoint/parts.h"

#include <stdlib.h>

#include "io/text.h"
#include "quant/alloc.h"
#include "quant/block.h"

/* One library's convention for storing a quantized weight: the suffixes that turn the weight's name
 * into those of its parts. All conventions have row-major scales, and two 4-bit codes a byte with
 * even k in the low nibble. The type of the codes tells FP8 from FP4. */
typedef struct fp4_packing {
    const char *codes, *scales, *tensor_scale;
    bool inverted;        /* the stored tensor scale is a divisor, not a factor */
    bool blocked;         /* the codes have a last dimension for the bytes of one block */
    const char *replaced; /* the end of the weight's name whose place `scales` takes, if any */
} fp4_packing;

static const fp4_packing packings[] = {
    {"", "_scale", "_scale_2", false, false},            /* ModelOpt; FP8 in compressed-tensors */
    {"_packed", "_scale", "_global_scale", true, false}, /* compressed-tensors */
    {"_blocks", "_scales", NULL, false, true},           /* gpt-oss */
    {".blocks", ".scales", NULL, false, true},           /* gpt-oss, in its original/ folder */
    {"", "_scale_inv"}, /* DeepSeek V3 and Qwen; despite its name, the scale multiplies */
    {"", ".scale", .replaced = ".weight"}, /* DeepSeek V4 */
};

enum { CODES = 16, SCALE_BYTES = 256 };

static bool is_bytes(const fp4_checkpoint_entry *entry)
{
    return fp4_entry_has_type(entry, "U8") || fp4_entry_has_type(entry, "I8");
}

static const fp4_checkpoint_entry *find_scales(const fp4_checkpoint *checkpoint, const char *name,
                                               const fp4_packing *way)
{
    const char *end = way->replaced ? way->replaced : "";
    if (!fp4_ends_with(name, end)) return NULL;
    char *stem = fp4_text("%.*s", (int)(strlen(name) - strlen(end)), name);
    const fp4_checkpoint_entry *scales = fp4_checkpoint_find(checkpoint, stem, way->scales);
    free(stem);
    return scales;
}

fp4_weight_parts fp4_parts_find(const fp4_checkpoint *checkpoint, const char *name)
{
    const fp4_checkpoint_entry *own = fp4_checkpoint_find(checkpoint, name, "");
    if (own && !is_bytes(own) && !fp4_entry_has_type(own, "F8_E4M3"))
        return (fp4_weight_parts){checkpoint, .values = own};
    for (const fp4_packing *way = packings; way < packings + FP4_COUNT(packings); way++) {
        fp4_weight_parts parts = {checkpoint,
                                  .values = fp4_checkpoint_find(checkpoint, name, way->codes),
                                  .scales = find_scales(checkpoint, name, way), .packing = way};
        if (!parts.values || (parts.values == own && !parts.scales)) continue;
        if (way->tensor_scale)
            parts.tensor_scale = fp4_checkpoint_find(checkpoint, name, way->tensor_scale);
        return parts;
    }
    return (fp4_weight_parts){checkpoint, .values = own};
}

int fp4_weight_name_length(const char *stored_name)
{
    const int length = (int)strlen(stored_name);
    for (const fp4_packing *way = packings; way < packings + FP4_COUNT(packings); way++) {
        const int stem = length - (int)strlen(way->codes);
        if (stem > 0 && stem < length && strcmp(stored_name + stem, way->codes) == 0) return stem;
    }
    return length;
}

static fp4_format format_of(const fp4_tensor *tensor)
{
    return tensor->stored == FP4_STORED_NVFP4 ? FP4_NVFP4 : FP4_MXFP4;
}

int64_t fp4_matrices_in(const fp4_tensor *tensor)
{
    fp4_dims leading = tensor->dims;
    leading.rank -= 2;
    return fp4_dims_count(&leading);
}

static fp4_status examine_types(const fp4_weight_parts *parts, fp4_tensor *tensor, fp4_error *err)
{
    const fp4_packing *way = parts->packing;
    if (!parts->scales)
        return fp4_fail(err, FP4_ERR_INPUT, "%s%s is missing; download the whole checkpoint",
                        tensor->name, way->scales);
    const bool e4m3 = fp4_entry_has_type(parts->scales, "F8_E4M3"),
               bytes = fp4_entry_has_type(parts->scales, "U8");
    const bool nvfp4 = parts->tensor_scale || (e4m3 && way->tensor_scale);
    if (!is_bytes(parts->values) ||
        !(bytes || (nvfp4 ? e4m3 : fp4_entry_has_type(parts->scales, "F8_E8M0"))))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "its codes are %s and its scales %s, which is neither NVFP4 nor MXFP4; use "
                        "the model's bf16 checkpoint",
                        parts->values->tensor->dtype, parts->scales->tensor->dtype);
    if (nvfp4 && !parts->tensor_scale)
        return fp4_fail(err, FP4_ERR_INPUT, "%s%s is missing; download the whole checkpoint",
                        tensor->name, way->tensor_scale);
    tensor->stored = nvfp4 ? FP4_STORED_NVFP4 : FP4_STORED_MXFP4;
    return FP4_OK;
}

/* Derives the weight's shape from that of its scales, and checks that the codes agree. */
static fp4_status examine_shapes(const fp4_weight_parts *parts, fp4_tensor *tensor, fp4_error *err)
{
    const fp4_dims *scales = &parts->scales->tensor->dims, *codes = &parts->values->tensor->dims;
    const int block = fp4_block_size(format_of(tensor));
    if (scales->rank >= 2 && scales->rank < FP4_MAX_RANK) {
        const int64_t k = fp4_dims_columns(scales) * block;
        fp4_dims wanted = parts->packing->blocked ? *scales : fp4_dims_with_columns(*scales, k / 2);
        if (parts->packing->blocked) wanted.size[wanted.rank++] = block / 2;
        tensor->dims = fp4_dims_with_columns(*scales, k);
        if (wanted.rank == codes->rank && fp4_dims_fit(&tensor->dims) &&
            memcmp(wanted.size, codes->size, sizeof wanted.size) == 0)
            return FP4_OK;
    }
    return fp4_fail(err, FP4_ERR_INPUT,
                    "its codes are %s and its scales %s, which is not a matrix in %s's blocks of "
                    "%d; store the scales row-major, with no padding",
                    fp4_dims_format(codes).text, fp4_dims_format(scales).text,
                    fp4_stored_name(tensor->stored), block);
}

static fp4_status examine_plain(const fp4_checkpoint_entry *entry, fp4_tensor *tensor,
                                fp4_error *err)
{
    const char *dtype = entry->tensor->dtype, *name = tensor->name;
    const int stem = fp4_weight_name_length(name);
    tensor->dims = entry->tensor->dims;
    if (tensor->dims.rank == 0)
        return fp4_fail(err, FP4_ERR_INPUT, "it is a single number; name an array");
    if (fp4_entry_is_float(entry, &tensor->stored)) return FP4_OK;
    if (name[stem])
        return fp4_fail(err, FP4_ERR_INPUT, "it is a part of a quantized weight; name %.*s", stem,
                        name);
    if (fp4_entry_has_type(entry, "F8_E4M3"))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it is F8_E4M3 (FP8), and has no scale such as %s_scale_inv; download the "
                        "whole checkpoint",
                        name);
    return fp4_fail(err, FP4_ERR_INPUT,
                    "it is %s, and only bf16, fp16, fp32, fp64, E4M3, NVFP4 and MXFP4 are read; "
                    "use the model's bf16 checkpoint, or convert it",
                    dtype);
}

fp4_status fp4_parts_examine(const fp4_weight_parts *parts, fp4_tensor *tensor, fp4_error *err)
{
    if (!parts->packing) return examine_plain(parts->values, tensor, err);
    if (fp4_entry_has_type(parts->values, "F8_E4M3")) return fp4_fp8_examine(parts, tensor, err);
    fp4_status status = examine_types(parts, tensor, err);
    if (!status) status = examine_shapes(parts, tensor, err);
    if (status || !parts->tensor_scale) return status;
    const fp4_safetensor *scale = parts->tensor_scale->tensor;
    const int64_t count = fp4_dims_count(&scale->dims);
    fp4_stored stored;
    if (fp4_entry_is_float(parts->tensor_scale, &stored) && stored != FP4_STORED_BITS &&
        (count == 1 || count == fp4_matrices_in(tensor)))
        return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "%s is %s %s; store one float, or one for each matrix",
                    scale->name, scale->dtype, fp4_dims_format(&scale->dims).text);
}

/* Reads the factor that each matrix is multiplied by, which is 1 if none is stored. */
static fp4_status read_tensor_scales(const fp4_weight_parts *parts, int64_t matrices, float *out,
                                     fp4_error *err)
{
    const fp4_checkpoint_entry *entry = parts->tensor_scale;
    const int64_t stored = entry ? fp4_dims_count(&entry->tensor->dims) : 0;
    const fp4_status status =
        stored && matrices ? fp4_entry_read_fp32(entry, 0, stored, out, err) : FP4_OK;
    if (status) return status;
    for (int64_t i = 0; i < fp4_min(stored, matrices); i++) {
        const float given = out[i];
        out[i] = parts->packing->inverted ? 1 / given : given;
        if (!(out[i] > 0) || isinf(out[i]))
            return fp4_fail(err, FP4_ERR_INPUT,
                            "%s: tensor %s: it has %g at %s, which is no scale; quantize the model "
                            "again",
                            entry->file->path, entry->tensor->name, given,
                            stored > 1 ? fp4_dims_format(&(fp4_dims){1, {i}}).text : "[0]");
    }
    for (int64_t i = stored; i < matrices; i++) out[i] = stored ? out[0] : 1;
    return FP4_OK;
}

/* Reads the codes and scales of `count` blocks, starting at block `first`, and refuses scales that
 * are NaN or negative. */
static fp4_status read_blocks(const fp4_weight_parts *parts, fp4_format format, int64_t first,
                              int64_t count, uint8_t *codes, uint8_t *scales, fp4_error *err)
{
    const fp4_checkpoint_entry *values = parts->values, *entry = parts->scales;
    const int size = fp4_block_size(format) / 2, limit = format == FP4_NVFP4 ? 0x7F : 0xFF;
    fp4_status status =
        fp4_safetensors_read(values->file, values->tensor, first * size, count * size, codes, err);
    if (!status)
        status = fp4_safetensors_read(entry->file, entry->tensor, first, count, scales, err);
    for (int64_t i = 0; !status && i < count; i++) {
        if (scales[i] < limit) continue;
        const fp4_dims index = fp4_dims_locate(&entry->tensor->dims, first + i);
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "%s: tensor %s: the scale at %s is %s (byte 0x%02X); quantize the model "
                          "again",
                          entry->file->path, entry->tensor->name, fp4_dims_format(&index).text,
                          (scales[i] & limit) == limit ? "NaN" : "negative", scales[i]);
    }
    return status;
}

fp4_status fp4_parts_read_tensor_scale(const fp4_weight_parts *parts, float *scale, fp4_error *err)
{
    return read_tensor_scales(parts, 1, scale, err);
}

fp4_status fp4_parts_read_quantized(const fp4_weight_parts *parts, const fp4_tensor *tensor,
                                    int64_t matrix, uint8_t *codes, uint8_t *scales,
                                    float *tensor_scales, fp4_error *err)
{
    const int64_t all = fp4_matrices_in(tensor), first = fp4_max(matrix, 0);
    const int64_t count = matrix == FP4_ALL_MATRICES ? all : 1;
    const int64_t blocks = parts->scales->tensor->bytes / fp4_max(all, 1);
    float *factors = fp4_calloc(all, sizeof *factors);
    const fp4_status status = read_tensor_scales(parts, all, factors, err);
    memcpy(tensor_scales, factors + first, count * sizeof *factors);
    free(factors);
    if (status) return status;
    return read_blocks(parts, format_of(tensor), first * blocks, count * blocks, codes, scales,
                       err);
}

/* Decodes a range of values within one matrix. A table of every code under every scale means that
 * each possible value is rounded to bf16 only once. */
static fp4_status read_values(const fp4_weight_parts *parts, fp4_format format, float tensor_scale,
                              int64_t first, int64_t count, fp4_bf16 *out, fp4_error *err)
{
    fp4_bf16 table[SCALE_BYTES][CODES];
    for (int byte = 0; byte < SCALE_BYTES; byte++)
        for (int code = 0; code < CODES; code++)
            table[byte][code] = fp4_double_to_bf16(fp4_decode(format, code, byte, tensor_scale));

    const int size = fp4_block_size(format), shift = __builtin_ctz(size);
    const int64_t skipped = first % size, blocks = fp4_ceil_div(skipped + count, size);
    uint8_t *codes = fp4_calloc(blocks, size / 2), *scales = fp4_calloc(blocks, 1);
    const fp4_status status = read_blocks(parts, format, first / size, blocks, codes, scales, err);
    for (int64_t i = skipped; !status && i < skipped + count; i++)
        *out++ = table[scales[i >> shift]][codes[i >> 1] >> (i & 1) * 4 & 0xF];
    free(codes);
    free(scales);
    return status;
}

static fp4_status read_plain(const fp4_checkpoint_entry *entry, const fp4_tensor *tensor,
                             int64_t first, int64_t count, fp4_bf16 *out, fp4_error *err)
{
    const int size = fp4_stored_size(tensor->stored);
    void *wide = size > (int)sizeof *out ? fp4_calloc(count, size) : NULL;
    void *raw = wide ? wide : out;
    const fp4_status status =
        fp4_safetensors_read(entry->file, entry->tensor, first * size, count * size, raw, err);
    if (!status) fp4_stored_to_bf16(tensor, raw, count, out);
    free(wide);
    return status;
}

fp4_status fp4_parts_read(const fp4_weight_parts *parts, const fp4_tensor *tensor, int64_t first,
                          int64_t count, fp4_bf16 *out, fp4_error *err)
{
    if (count == 0) return FP4_OK;
    if (!parts->packing) return read_plain(parts->values, tensor, first, count, out, err);
    if (tensor->stored == FP4_STORED_FP8)
        return fp4_fp8_read(parts, tensor, first, count, out, err);
    const int64_t matrices = fp4_matrices_in(tensor),
                  each = fp4_dims_count(&tensor->dims) / matrices;
    float *tensor_scales = fp4_calloc(matrices, sizeof *tensor_scales);
    fp4_status status = read_tensor_scales(parts, matrices, tensor_scales, err);
    for (int64_t at = first; !status && at < first + count;) {
        const int64_t matrix = at / each, end = fp4_min((matrix + 1) * each, first + count);
        status = read_values(parts, format_of(tensor), tensor_scales[matrix], at, end - at,
                             out + (at - first), err);
        at = end;
    }
    free(tensor_scales);
    return status;
}
