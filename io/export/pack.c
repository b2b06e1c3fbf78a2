#include "io/export/pack.h"

#include "io/export/rows.h"
#include "io/export/steps.h"
#include "io/file.h"

char *fp4_rotation_name(int hadamard)
{
    return fp4_text("hadamard%d", hadamard);
}

/* Converts our tensor scale, a factor, into compressed-tensors' global scale, a divisor. Its
 * inverse may be an ulp away from the number that the recipe started with, so first try to recover
 * that number. It is either a bf16, in compressed-tensors' own recipe, or a whole-numbered range
 * divided by the maximum. */
static float global_scale(float tensor_scale, float amax)
{
    const float inverse = 1 / tensor_scale, narrow = fp4_from_bf16(fp4_to_bf16(inverse));
    if (1 / narrow == tensor_scale) return narrow;
    const float range = rintf(amax / tensor_scale), direct = range / amax;
    return amax / range == tensor_scale || 1 / direct == tensor_scale ? direct : inverse;
}

/* A tensor of one float. */
typedef struct {
    const char *name;
    float value;
} scalar;

/* Lists the module's tensor scale and its input's, as far as it has them, and returns how many. */
static int list_scalars(const fp4_module *module, scalar scalars[2])
{
    const fp4_scheme scheme = fp4_module_scheme(module);
    const bool nv = scheme.weights == FP4_CODING_NVFP4;
    int count = 0;
    if (nv || scheme.weights == FP4_CODING_FP8) {
        const float factor = fp4_recipe_tensor_scales(scheme.recipe, module->amax).decode;
        scalars[count++] = nv ? (scalar){"weight_global_scale", global_scale(factor, module->amax)}
                              : (scalar){"weight_scale", factor};
    }
    const float range = fp4_recipes[nv ? FP4_RULE_NV : FP4_RULE_FP8].top;
    if (scheme.static_inputs)
        scalars[count++] = nv ? (scalar){"input_global_scale", range / module->input_amax}
                              : (scalar){"input_scale", module->input_amax / range};
    return count;
}

static fp4_safetensor tensor_of(const char *name, const char *dtype, fp4_dims dims)
{
    fp4_safetensor made = {(char *)name, .dims = dims,
                           .bytes = fp4_dims_count(&dims) * fp4_dtype_bits(dtype) / 8};
    FP4_SET_TEXT(made.dtype, dtype);
    return made;
}

/* gpt-oss keeps its experts stacked, with a last dimension for the bytes of a block. */
static int describe_own_format(fp4_export *plan, const fp4_module *module, fp4_safetensor *tensors)
{
    fp4_dims dims = {3, {module->source.dims.size[0], module->n, module->k / FP4_MXFP4_BLOCK}};
    tensors[1] = tensor_of(FP4_PLAN_TEXT(plan, "%s_scales", module->source.name), "U8", dims);
    dims.size[dims.rank++] = FP4_MXFP4_BLOCK / 2;
    tensors[0] = tensor_of(FP4_PLAN_TEXT(plan, "%s_blocks", module->source.name), "U8", dims);
    return 2;
}

/* Their order is: the codes, the scales of rows or blocks, the scalars, the rotation. */
int fp4_describe_module(fp4_export *plan, const fp4_module *module, fp4_safetensor *tensors)
{
    static const struct {
        const char *name, *codes, *scales;
    } stored[] = {[FP4_CODING_BF16] = {"weight", "BF16"},
                  [FP4_CODING_NVFP4] = {"weight_packed", "U8", "F8_E4M3"},
                  [FP4_CODING_MXFP4] = {"weight_packed", "U8", "U8"},
                  [FP4_CODING_FP8] = {"weight", "F8_E4M3"},
                  [FP4_CODING_FP8_ROW] = {"weight", "F8_E4M3", "F32"}};
    if (plan->own_format) return describe_own_format(plan, module, tensors);
    const fp4_scheme scheme = fp4_module_scheme(module);
    const char *name = module->name, *codes = stored[scheme.weights].codes,
               *scales = stored[scheme.weights].scales;
    fp4_safetensor *next = tensors;
    *next++ = tensor_of(
        FP4_PLAN_TEXT(plan, "%s.%s", name, stored[scheme.weights].name), codes,
        (fp4_dims){2, {module->n, fp4_row_code_bytes(module) * 8 / fp4_dtype_bits(codes)}});
    if (scales)
        *next++ = tensor_of(
            FP4_PLAN_TEXT(plan, "%s.weight_scale", name), scales,
            (fp4_dims){2, {module->n, fp4_row_scale_bytes(module) * 8 / fp4_dtype_bits(scales)}});
    scalar scalars[2] = {0};
    for (int i = 0, count = list_scalars(module, scalars); i < count; i++)
        *next++ = tensor_of(FP4_PLAN_TEXT(plan, "%s.%s", name, scalars[i].name), "F32",
                            (fp4_dims){1, {1}});
    if (scheme.hadamard) {
        const char *rotation = fp4_arena_keep(&plan->arena, fp4_rotation_name(scheme.hadamard));
        *next++ = tensor_of(FP4_PLAN_TEXT(plan, "%s.%s_input.weight", name, rotation), "BF16",
                            (fp4_dims){2, {scheme.hadamard, scheme.hadamard}});
    }
    return (int)(next - tensors);
}

/* Writes `bytes` of each row. `halves` are the same rows of the module's one or two matrices, which
 * lie in its tensor as they did in the source. */
static fp4_status write_rows(const fp4_rows *halves, const uint8_t *const data[2], int64_t bytes,
                             int64_t offset, const fp4_new_file *file, fp4_error *err)
{
    const fp4_module *module = halves->module;
    const int64_t first = halves->first, count = halves->count;
    fp4_status status = FP4_OK;
    if (module->matrix_count == 2 && halves->matrix->row_step == 2) {
        uint8_t *mixed = fp4_calloc(2 * count, bytes);
        for (int64_t r = 0; r < 2 * count; r++)
            memcpy(mixed + r * bytes, data[r % 2] + r / 2 * bytes, bytes);
        status = fp4_write_at(file->fd, file->path, mixed, 2 * count * bytes,
                              offset + 2 * first * bytes, err);
        free(mixed);
        return status;
    }
    status =
        fp4_write_at(file->fd, file->path, data[0], count * bytes, offset + first * bytes, err);
    if (status || module->matrix_count == 1) return status;
    return fp4_write_at(file->fd, file->path, data[1], count * bytes,
                        offset + (module->n / 2 + first) * bytes, err);
}

/* The saved codes are taken wherever they hold, since they need not be the nearest rounding. */
static fp4_status fill(const fp4_export *plan, fp4_rows *rows, fp4_error *err)
{
    const fp4_module *module = rows->module;
    const fp4_scheme scheme = fp4_module_scheme(module);
    if (scheme.weights && !fp4_coding_is_fp8(scheme.weights) && rows->matrix->amax == module->amax)
        return fp4_rows_read_saved(plan, rows, err);
    return fp4_rows_quantize(rows, module->amax, err);
}

static fp4_status write_weight(const fp4_export *plan, const fp4_module *module,
                               const fp4_safetensor *tensors, const fp4_new_file *file,
                               fp4_error *err)
{
    const int count = module->matrix_count;
    const int64_t before = plan->own_format ? module->index * module->n : 0;
    fp4_rows halves[2] = {0};
    for (int i = 0; i < count; i++) halves[i] = fp4_rows_open(module, &module->matrices[i]);
    const int64_t code_bytes = halves->code_bytes, scale_bytes = halves->scale_bytes;
    fp4_status status = FP4_OK;
    while (!status && fp4_rows_next(&halves[0]) && (count == 1 || fp4_rows_next(&halves[1]))) {
        for (int i = 0; !status && i < count; i++) status = fill(plan, &halves[i], err);
        if (!status)
            status = write_rows(halves, (const uint8_t *[]){halves[0].codes, halves[1].codes},
                                code_bytes, tensors[0].offset + before * code_bytes, file, err);
        if (!status && scale_bytes)
            status = write_rows(halves, (const uint8_t *[]){halves[0].scales, halves[1].scales},
                                scale_bytes, tensors[1].offset + before * scale_bytes, file, err);
    }
    for (int i = 0; i < count; i++) fp4_rows_close(&halves[i]);
    return status;
}

/* Sylvester's matrix, which loaders divide by the root of its size. */
static fp4_status write_rotation(int size, const fp4_safetensor *tensor, const fp4_new_file *file,
                                 fp4_error *err)
{
    fp4_bf16 *signs = fp4_calloc(tensor->bytes, 1);
    for (int i = 0; i < size * size; i++)
        signs[i] = fp4_to_bf16(__builtin_parity(i / size & i % size) ? -1 : 1);
    const fp4_status status =
        fp4_write_at(file->fd, file->path, signs, tensor->bytes, tensor->offset, err);
    free(signs);
    return status;
}

fp4_status fp4_write_module(const fp4_export *plan, const fp4_module *module,
                            const fp4_safetensor *tensors, const fp4_new_file *file, fp4_error *err)
{
    const int hadamard = fp4_module_scheme(module).hadamard;
    const fp4_safetensor *next = tensors + 1 + (fp4_row_scale_bytes(module) > 0);
    fp4_status status = write_weight(plan, module, tensors, file, err);
    scalar scalars[2] = {0};
    for (int i = 0, count = list_scalars(module, scalars); !status && i < count; i++, next++)
        status =
            fp4_write_at(file->fd, file->path, &scalars[i].value, next->bytes, next->offset, err);
    return status || !hadamard ? status : write_rotation(hadamard, next, file, err);
}
