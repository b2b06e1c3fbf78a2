#include <stdlib.h>

#include "io/source.h"
#include "quant/alloc.h"
#include "quant/random.h"

#define TOKENS_PREFIX "tokens/"

static bool is_tokens(const fp4_tensor *tensor)
{
    return strncmp(tensor->name, TOKENS_PREFIX, strlen(TOKENS_PREFIX)) == 0;
}

static fp4_status describe(fp4_tensor *tensor, bool integers, fp4_error *err)
{
    if (integers)
        return fp4_fail(
            err, FP4_ERR_INPUT,
            "this source has no integers; to draw rows, write { groups = 8; skew = 1.0; }");
    if (!fp4_dims_parse(tensor->name + (is_tokens(tensor) ? strlen(TOKENS_PREFIX) : 0),
                        &tensor->dims))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "not a shape of up to %d sizes and 2^44 elements; write one like 256x1024",
                        FP4_MAX_RANK);
    tensor->stored = FP4_STORED_BF16;
    tensor->concurrent = true;
    return FP4_OK;
}

static fp4_status draw(const fp4_tensor *tensor, int64_t first, int64_t count, fp4_bf16 *out,
                       fp4_error *err)
{
    if (is_tokens(tensor))
        fp4_random_tokens(tensor->key, tensor->dims.size[tensor->dims.rank - 1], first, count, out);
    else
        fp4_random_normal(tensor->key, first, count, out);
    fp4_apply_column_factors(tensor, first, count, out);
    return FP4_OK;
}

static fp4_status draw_fp32(const fp4_tensor *tensor, float *out, fp4_error *err)
{
    const int64_t count = fp4_dims_count(&tensor->dims);
    fp4_bf16 *values = fp4_calloc(count, sizeof *values);
    draw(tensor, 0, count, values, err);
    fp4_stored_to_fp32(tensor, values, count, out);
    free(values);
    return FP4_OK;
}

fp4_source *fp4_random_source(void)
{
    static fp4_source source = {.path = "random",
                                .is_made_up = true,
                                .describe = describe,
                                .read = draw,
                                .read_fp32 = draw_fp32};
    return &source;
}
