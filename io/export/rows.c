#include "io/export/rows.h"

#include "io/export/saved.h"
#include "io/export/steps.h"
#include "quant/span.h"

int64_t fp4_row_code_bytes(const fp4_module *module)
{
    const fp4_coding coding = fp4_module_scheme(module).weights;
    if (!coding) return module->k * (int64_t)sizeof(fp4_bf16);
    return fp4_coding_is_fp8(coding) ? module->k : module->k / 2;
}

int64_t fp4_row_scale_bytes(const fp4_module *module)
{
    const fp4_coding coding = fp4_module_scheme(module).weights;
    if (coding == FP4_CODING_FP8_ROW) return sizeof(float);
    return !coding || coding == FP4_CODING_FP8 ? 0 : module->k / fp4_coding_block(coding);
}

/* Chunks are whole tiles of rows, since some recipes share a scale over a tile. */
fp4_rows fp4_rows_open(const fp4_module *module, const fp4_export_matrix *matrix)
{
    const int64_t fit = FP4_EXPORT_CHUNK / (fp4_max(module->k, 1) * (int64_t)sizeof(float));
    fp4_rows rows = {
        module, matrix, .capacity = fp4_round_up(fp4_min(fit + 1, module->n), FP4_TILE_ROWS),
        .code_bytes = fp4_row_code_bytes(module), .scale_bytes = fp4_row_scale_bytes(module)};
    rows.codes = fp4_calloc(rows.capacity, rows.code_bytes);
    rows.scales = fp4_calloc(rows.capacity, rows.scale_bytes);
    return rows;
}

bool fp4_rows_next(fp4_rows *rows)
{
    rows->first += rows->count;
    rows->count =
        fp4_min(rows->capacity, rows->module->n / rows->module->matrix_count - rows->first);
    return rows->count > 0;
}

void fp4_rows_close(fp4_rows *rows)
{
    free(rows->codes);
    free(rows->scales);
}

fp4_status fp4_rows_read_saved(const fp4_export *plan, fp4_rows *rows, fp4_error *err)
{
    const fp4_export_matrix *matrix = rows->matrix;
    char *path = fp4_operand_path(rows->module->layer->row, matrix->role, matrix->weight->group);
    const int64_t first = matrix->saved_row + rows->first;
    fp4_status status = fp4_saved_read(&plan->result.reader, path, "codes", first, rows->count,
                                       rows->code_bytes, rows->codes, err);
    if (!status)
        status = fp4_saved_read(&plan->result.reader, path, "scales", first, rows->count,
                                rows->scale_bytes, rows->scales, err);
    free(path);
    return status;
}

/* Reads the rows' values as [count][k]. In a transposed source each column is a run of its own. */
static fp4_status read_values(const fp4_rows *rows, fp4_bf16 *out, fp4_error *err)
{
    const fp4_module *module = rows->module;
    const fp4_tensor *source = &module->source;
    const int64_t k = module->k, step = rows->matrix->row_step, span = (rows->count - 1) * step + 1;
    const int64_t n = source->dims.size[source->dims.rank - 2 + module->transposed];
    const int64_t start = module->index * n * k, row = rows->matrix->first_row + rows->first * step;
    if (!module->transposed && step == 1)
        return source->source->read(source, start + row * k, span * k, out, err);
    fp4_bf16 *run = fp4_calloc(span, sizeof *run);
    fp4_status status = FP4_OK;
    for (int64_t r = 0; !status && !module->transposed && r < rows->count; r++)
        status = source->source->read(source, start + (row + r * step) * k, k, out + r * k, err);
    for (int64_t column = 0; !status && module->transposed && column < k; column++) {
        status = source->source->read(source, start + column * n + row, span, run, err);
        for (int64_t r = 0; r < rows->count; r++) out[r * k + column] = run[r * step];
    }
    free(run);
    return status;
}

/* Reads them as floats, after the layer's rotation. Rows that a last tile lacks are zero. The
 * caller frees *x whatever the status. */
static fp4_status read_rotated(const fp4_rows *rows, float **x, fp4_error *err)
{
    const int hadamard = rows->module->layer->scheme.hadamard;
    const int64_t count = rows->count * rows->module->k;
    fp4_bf16 *values = fp4_calloc(count, sizeof *values);
    const fp4_status status = read_values(rows, values, err);
    *x = fp4_calloc(rows->capacity * rows->module->k, sizeof **x);
    for (int64_t i = 0; i < count; i++) (*x)[i] = fp4_from_bf16(values[i]);
    free(values);
    for (float *at = *x; hadamard && at < *x + count; at += hadamard) {
        fp4_rotation_begin(at, hadamard, hadamard);
        for (int bit = 2; bit < hadamard; bit *= 2) fp4_butterfly(at, hadamard, bit);
        fp4_rotation_end(at, hadamard, hadamard);
    }
    return status;
}

typedef struct {
    int tile_rows;
    fp4_tensor_scales (*tensor_scales)(float amax, float top);
    fp4_choice (*choose)(fp4_block);
} rule_functions;

#define RULE(rule, name, format, rows, for_inputs, tensor_scales, top, choose)                     \
    [FP4_RULE_##rule] = {rows, tensor_scales, choose},
static const rule_functions rules[] = {FP4_RECIPES(RULE)};

fp4_tensor_scales fp4_recipe_tensor_scales(const fp4_recipe *recipe, float amax)
{
    if (fp4_recipe_is_fp4(recipe)) return rules[recipe->rule].tensor_scales(amax, recipe->top);
    return fp4_decode_first(amax, fp4_recipes[FP4_RULE_FP8].top);
}

static void quantize_fp4(fp4_rows *rows, const fp4_recipe *recipe, const float *x, float amax)
{
    const rule_functions *rule = &rules[recipe->rule];
    const fp4_tensor_scales tensor = fp4_recipe_tensor_scales(recipe, amax);
    const int size = fp4_block_size(recipe->format), count = rule->tile_rows * size;
    const int64_t k = rows->module->k;
    float tile[FP4_TILE_ROWS * FP4_SPAN];
    for (int64_t top = 0; top < rows->count; top += rule->tile_rows)
        for (int64_t at = top * k; at < (top + 1) * k; at += size) {
            for (int r = 0; r < rule->tile_rows; r++)
                memcpy(tile + r * size, x + at + r * k, size * sizeof *tile);
            const fp4_choice choice =
                rule->choose((fp4_block){tile, count, fp4_largest(tile, count), tensor});
            for (int r = 0; r < rule->tile_rows; r++) {
                uint32_t words[FP4_SPAN / 8];
                fp4_pack_block(tile + r * size, size, choice, words);
                memcpy(rows->codes + (at + r * k) / 2, words, size / 2);
                rows->scales[(at + r * k) / size] = (uint8_t)choice.byte;
            }
        }
}

static void quantize_fp8(fp4_rows *rows, const fp4_scheme *scheme, const float *x, float amax)
{
    const int64_t k = rows->module->k;
    const bool by_row = scheme->weights == FP4_CODING_FP8_ROW;
    for (int64_t r = 0; r < rows->count; r++, x += k) {
        const float scale =
            fp4_recipe_tensor_scales(scheme->recipe, by_row ? fp4_largest(x, (int)k) : amax).decode;
        if (by_row) memcpy(rows->scales + r * sizeof scale, &scale, sizeof scale);
        for (int64_t i = 0; i < k; i++)
            rows->codes[r * k + i] =
                (uint8_t)(fp4_to_e4m3(x[i] / scale) | fp4_bits(x[i]) >> 31 << 7);
    }
}

fp4_status fp4_rows_quantize(fp4_rows *rows, float amax, fp4_error *err)
{
    const fp4_scheme scheme = fp4_module_scheme(rows->module);
    if (!scheme.weights) return read_values(rows, (fp4_bf16 *)rows->codes, err);
    float *x;
    const fp4_status status = read_rotated(rows, &x, err);
    if (fp4_coding_is_fp8(scheme.weights))
        quantize_fp8(rows, &scheme, x, amax);
    else
        quantize_fp4(rows, scheme.recipe, x, amax);
    free(x);
    return status;
}

fp4_status fp4_matrix_amax(const fp4_module *module, const fp4_export_matrix *matrix, float *amax,
                           fp4_error *err)
{
    fp4_rows rows = fp4_rows_open(module, matrix);
    fp4_status status = FP4_OK;
    *amax = 0;
    while (!status && fp4_rows_next(&rows)) {
        float *x;
        status = read_rotated(&rows, &x, err);
        *amax = fmaxf(*amax, fp4_largest(x, (int)(rows.count * module->k)));
        free(x);
    }
    fp4_rows_close(&rows);
    return status;
}
