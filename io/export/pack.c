/* Copies a weight's saved codes and scales, a few rows at a time, and checks that they came from
 * the checkpoint's values. The check needs no recipe: divided by its block's scale, each value must
 * round to its code. */
#include <inttypes.h>
#include <math.h>

#include "io/export/export.h"
#include "io/file.h"

/* The relative tolerance of that check. Recipes differ at ties and in their order of operations,
 * but by far less than this. */
#define SLACK 0x1p-12

typedef struct {
    const fp4_saved_operand *saved;
    fp4_type type; /* in the checkpoint */
    bool stochastic;
    int64_t k, first, rows;
    void *values;
    uint8_t *codes, *scales;
    float amax; /* of the rows read so far */
} row_chunk;

static bool rounds_to(double y, uint32_t code, bool stochastic)
{
    const uint32_t magnitude = code & 7;
    if (isnan(y) || (magnitude != 0 && (y < 0) != (code >> 3))) return false;
    return fp4_to_e2m1_magnitude((float)(y * (1 - SLACK))) <= magnitude + stochastic &&
           magnitude <= fp4_to_e2m1_magnitude((float)(y * (1 + SLACK))) + stochastic;
}

/* Returns the index of the first value that does not round to its code, or -1. */
static int64_t find_mismatch(row_chunk *own)
{
    const fp4_format format = own->saved->format;
    const int size = fp4_block_size(format);
    for (int64_t block = 0; block < own->rows * own->k / size; block++) {
        const uint8_t byte = own->scales[block];
        const double step = (double)fp4_scale_value(format, byte) * own->saved->tensor_scale;
        for (int64_t i = block * size; i < (block + 1) * size; i++) {
            const float x = fp4_from_bf16(fp4_to_bf16(fp4_load(own->values, i, own->type)));
            const uint32_t code = own->codes[i / 2] >> (i % 2 * 4) & 15;
            own->amax = fmaxf(own->amax, fabsf(x));
            /* Blocks with scale byte 0 are skipped, since libraries disagree on their codes. */
            if (byte != 0 && !rounds_to(x / step, code, own->stochastic)) return i;
        }
    }
    return -1;
}

static fp4_status read_chunk(const fp4_export *plan, const fp4_original_tensor *original,
                             row_chunk *own, fp4_error *err)
{
    const int64_t row_bytes = own->k * fp4_type_size(own->type);
    fp4_status status =
        fp4_safetensors_read(original->file, original->tensor, own->first * row_bytes,
                             own->rows * row_bytes, own->values, err);
    if (!status)
        status = fp4_saved_read(&plan->result.reader, own->saved, own->first, own->rows, own->codes,
                                own->scales, err);
    const int64_t mismatch = status ? -1 : find_mismatch(own);
    if (mismatch < 0) return status;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: %s[%" PRId64 ", %" PRId64 "] is not what layer %s quantized; name the "
                    "checkpoint that was studied, with a job that does not transpose it",
                    original->file->path, original->tensor->name, own->first + mismatch / own->k,
                    mismatch % own->k, original->packed->row->layer);
}

/* Compares the maxima as well, because a change to a block's largest value may leave its code the
 * same. With `shared_scale` the saved maximum may be the other matrix's, and so larger. */
static fp4_status check_amax(const fp4_original_tensor *original, float amax, fp4_error *err)
{
    const fp4_packed_weight *weight = original->packed;
    if (amax == weight->saved.amax || (amax < weight->saved.amax && weight->row->shared_scale > 0))
        return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: %s has the maximum %g, but layer %s quantized one with %g; name the "
                    "checkpoint that was studied",
                    original->file->path, original->tensor->name, amax, weight->row->layer,
                    weight->saved.amax);
}

static fp4_type type_of(const fp4_safetensor *tensor)
{
    if (strcmp(tensor->dtype, "F32") == 0) return FP4_FP32;
    return strcmp(tensor->dtype, "F16") == 0 ? FP4_FP16 : FP4_BF16;
}

fp4_status fp4_export_write_weight(const fp4_export *plan, const fp4_original_tensor *original,
                                   const fp4_new_file *file, int64_t codes_at, int64_t scales_at,
                                   fp4_error *err)
{
    const fp4_saved_operand *saved = &original->packed->saved;
    const int64_t n = saved->dims.size[0], k = saved->dims.size[1];
    const int64_t blocks = fp4_row_blocks(saved->format, k);
    const int64_t max = fp4_min(n, fp4_ceil_div(FP4_EXPORT_CHUNK, k * (int64_t)sizeof(float)));
    row_chunk own = {.saved = saved,
                     .type = type_of(original->tensor),
                     .stochastic =
                         strstr(original->packed->row->weight_recipe, "stochastic") != NULL,
                     .k = k,
                     .values = fp4_calloc(max * k, sizeof(float)),
                     .codes = fp4_calloc(max, k / 2),
                     .scales = fp4_calloc(max, blocks)};
    fp4_status status = FP4_OK;
    for (; !status && own.first < n; own.first += own.rows) {
        own.rows = fp4_min(max, n - own.first);
        status = read_chunk(plan, original, &own, err);
        if (!status)
            status = fp4_write_at(file->fd, file->path, own.codes, own.rows * k / 2,
                                  codes_at + own.first * k / 2, err);
        if (!status)
            status = fp4_write_at(file->fd, file->path, own.scales, own.rows * blocks,
                                  scales_at + own.first * blocks, err);
    }
    free(own.scales);
    free(own.codes);
    free(own.values);
    return status ? status : check_amax(original, own.amax, err);
}
