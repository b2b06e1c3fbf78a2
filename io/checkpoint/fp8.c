/* Weights in FP8: an E4M3 code for each value, and a scale to multiply by for each block. */
#include "io/checkpoint/parts.h"
#include "quant/alloc.h"
#include "quant/block.h"

enum { PUBLISHED_BLOCK = 128, E4M3_NAN = 0x7F, E8M0_NAN = 0xFF };

/* How the scales cover one matrix: along N, and along K. Blocks at the edges may be partial. */
typedef struct {
    int64_t block[2], count[2];
    bool shared; /* all matrices of a stack have the same one scale */
} scale_grid;

/* The block that config.json states, as transformers or compressed-tensors spells it, or NULL. */
static const json_t *stated_block(const fp4_checkpoint *checkpoint)
{
    json_t *config = fp4_quantization_config(checkpoint), *group;
    const json_t *block = json_object_get(config, "weight_block_size");
    const char *name;
    json_object_foreach(json_object_get(config, "config_groups"), name, group)
    {
        if (!json_is_array(block))
            block = json_object_get(json_object_get(group, "weights"), "block_structure");
    }
    return json_is_array(block) ? block : NULL;
}

static bool has_byte_scales(const fp4_weight_parts *parts)
{
    return fp4_entry_has_type(parts->scales, "F8_E8M0") || fp4_entry_has_type(parts->scales, "U8");
}

/* Returns false if no known block gives the scales' shape. */
static bool find_grid(const fp4_weight_parts *parts, scale_grid *grid)
{
    const fp4_dims *codes = &parts->values->tensor->dims, *scales = &parts->scales->tensor->dims;
    const json_t *stated = stated_block(parts->checkpoint);
    const int stack = codes->rank - 2;
    grid->shared = fp4_dims_count(scales) == 1;
    if (stack < 0 || scales->rank > codes->rank) return false;
    for (int i = 0; i < stack && !grid->shared; i++)
        if (i >= scales->rank || scales->size[i] != codes->size[i]) return false;
    for (int axis = 0; axis < 2; axis++) {
        const int64_t size = fp4_max(codes->size[stack + axis], 1);
        const int64_t count = stack + axis < scales->rank ? scales->size[stack + axis] : 1;
        int64_t block = stated ? json_integer_value(json_array_get(stated, axis)) : PUBLISHED_BLOCK;
        if (has_byte_scales(parts) && count * FP4_MXFP4_BLOCK == size) block = FP4_MXFP4_BLOCK;
        if (count == 1 || count == size) block = size / count;
        if (block < 1 || block > FP4_MAX_ELEMENTS || fp4_ceil_div(size, block) != count)
            return false;
        grid->block[axis] = block;
        grid->count[axis] = count;
    }
    return true;
}

fp4_status fp4_fp8_examine(const fp4_weight_parts *parts, fp4_tensor *tensor, fp4_error *err)
{
    if (!parts->scales || parts->tensor_scale)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "its codes are FP8, but its scales are named as for FP4; use the model's "
                        "bf16 checkpoint");
    const fp4_safetensor *scales = parts->scales->tensor;
    fp4_stored stored;
    scale_grid grid;
    tensor->stored = FP4_STORED_FP8;
    tensor->dims = parts->values->tensor->dims;
    const bool floats = fp4_entry_is_float(parts->scales, &stored) && stored != FP4_STORED_BITS;
    if ((floats || has_byte_scales(parts)) && find_grid(parts, &grid)) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "it is FP8 %s, and %s is %s %s; store a float or an E8M0 byte for the tensor, "
                    "for each row, or for each block of config.json's `weight_block_size`",
                    fp4_dims_format(&tensor->dims).text, scales->name, scales->dtype,
                    fp4_dims_format(&scales->dims).text);
}

static fp4_status read_scales(const fp4_weight_parts *parts, int64_t first, int64_t count,
                              float *out, fp4_error *err)
{
    const fp4_checkpoint_entry *entry = parts->scales;
    uint8_t *bytes = has_byte_scales(parts) ? fp4_calloc(count, 1) : NULL;
    fp4_status status =
        bytes ? fp4_safetensors_read(entry->file, entry->tensor, first, count, bytes, err)
              : fp4_entry_read_fp32(entry, first, count, out, err);
    for (int64_t i = 0; !status && i < count; i++) {
        if (bytes) out[i] = bytes[i] == E8M0_NAN ? NAN : fp4_from_e8m0(bytes[i]);
        if (out[i] >= 0 && isfinite(out[i])) continue;
        const fp4_dims index = fp4_dims_locate(&entry->tensor->dims, first + i);
        status =
            fp4_fail(err, FP4_ERR_INPUT,
                     "%s: tensor %s: it has %g at %s, which is no scale; quantize the model "
                     "again",
                     entry->file->path, entry->tensor->name, out[i], fp4_dims_format(&index).text);
    }
    free(bytes);
    return status;
}

/* The index of the first scale of a row, which counts through all matrices of a stack. */
static int64_t first_scale(const scale_grid *grid, int64_t n, int64_t row)
{
    return grid->shared ? 0
                        : (row / n * grid->count[0] + row % n / grid->block[0]) * grid->count[1];
}

/* Multiplies in fp32 and then rounds to bf16, as loaders do. */
static void decode(const uint8_t *codes, int64_t count, float scale, fp4_bf16 *out)
{
    for (int64_t i = 0; i < count; i++) {
        const uint32_t magnitude = codes[i] & E4M3_NAN, sign = (uint32_t)(codes[i] >> 7) << 15;
        out[i] = fp4_to_bf16(magnitude == E4M3_NAN ? NAN : fp4_from_e4m3(magnitude) * scale) | sign;
    }
}

fp4_status fp4_fp8_read(const fp4_weight_parts *parts, const fp4_tensor *tensor, int64_t first,
                        int64_t count, fp4_bf16 *out, fp4_error *err)
{
    scale_grid grid;
    if (!find_grid(parts, &grid)) return FP4_OK;
    const int64_t n = tensor->dims.size[tensor->dims.rank - 2], k = fp4_dims_columns(&tensor->dims);
    const int64_t low = first_scale(&grid, n, first / k);
    const int64_t high = first_scale(&grid, n, (first + count - 1) / k) + grid.count[1];
    uint8_t *codes = fp4_calloc(count, 1);
    float *scales = fp4_calloc(high - low, sizeof *scales);
    fp4_status status = read_scales(parts, low, high - low, scales, err);
    if (!status)
        status = fp4_safetensors_read(parts->values->file, parts->values->tensor, first, count,
                                      codes, err);
    for (int64_t done = 0, run; !status && done < count; done += run) {
        const int64_t row = (first + done) / k, column = (first + done) % k;
        const int64_t block = column / grid.block[1];
        run = fp4_min(fp4_min((block + 1) * grid.block[1], k) - column, count - done);
        decode(codes + done, run, scales[first_scale(&grid, n, row) + block - low], out + done);
    }
    free(scales);
    free(codes);
    return status;
}
