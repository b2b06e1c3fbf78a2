#include "kernels/check/case.h"

#include <stdlib.h>

#include "quant/alloc.h"
#include "quant/random.h"

typedef struct {
    const fp4_case *spec;
    uint64_t key;
    bool is_input;
} source;

static int draw(const source *from, int64_t row, int64_t column, int choices)
{
    return (int)(fp4_random_bits(from->key + 1, (uint64_t)row << 32 | (uint64_t)column) % choices);
}

static float shape_value(const source *from, int64_t row, int64_t column, float x)
{
    const int spread = from->spec->spread;
    const int64_t block = column / FP4_MXFP4_BLOCK;
    switch (from->spec->data) {
    case FP4_DATA_GAUSSIAN: return x;
    case FP4_DATA_ALL_CODES:
        return ldexpf(fp4_from_e2m1((column * 7 + row) % 16), -draw(from, row, block, 3));
    case FP4_DATA_OUTLIERS: return from->is_input && column % 61 == 7 ? ldexpf(x, spread) : x;
    case FP4_DATA_ONE_OUTLIER:
        return from->is_input && column == 0 ? ldexpf(1 + 0.1f * x, spread) : x;
    case FP4_DATA_ZERO_BLOCKS: return row % 5 == 3 || draw(from, row, block, 3) == 0 ? 0 : x;
    case FP4_DATA_SPREAD: return ldexpf(x, -draw(from, row, block, spread + 1));
    case FP4_DATA_ROWS_APART: return ldexpf(x, -draw(from, row, 0, spread + 1));
    case FP4_DATA_TENSORS_APART: return ldexpf(x, from->is_input ? spread : -spread);
    }
    return x;
}

static void fill_row(const source *from, int64_t row, int64_t k, float size, fp4_bf16 *values)
{
    fp4_random_normal(from->key, row * k, k, values);
    for (int64_t i = 0; i < k; i++) {
        const float x = size * shape_value(from, row, i, fp4_from_bf16(values[i]));
        values[i] = fp4_to_bf16(from->spec->positive ? fabsf(x) : x);
    }
}

static int64_t input_count(const fp4_case *spec)
{
    return spec->shared_input ? 1 : spec->group_count;
}

/* Weights are small enough to keep a gate where its activation bends, and each matrix has another
 * size, so that a tensor scale taken from the wrong one shows. */
static fp4_bf16 *make_matrix(const fp4_case *spec, bool is_input, int index, fp4_extent extent)
{
    const source from = {spec, fp4_random_bits(spec->seed, 2 * index + is_input), is_input};
    const int64_t k = extent.k;
    const float size = is_input ? 1 : (1 + 0.37f * (float)(index % 5)) / sqrtf((float)k + 1);
    fp4_bf16 *values = fp4_calloc(extent.rows * k, sizeof *values);
#pragma omp parallel for if (extent.rows * k > 1 << 18)
    for (int64_t row = 0; row < extent.rows; row++) fill_row(&from, row, k, size, values + row * k);
    return values;
}

static fp4_status make_operand(fp4_case_data *data, const fp4_case *spec, bool is_input,
                               fp4_error *err)
{
    fp4_case_operand *own = is_input ? &data->inputs : &data->weights;
    fp4_operand *operand = &own->operand;
    const int count = is_input ? (int)input_count(spec) : data->spec.sides * spec->group_count;
    fp4_status status = fp4_operand_start(operand, count, &fp4_recipes[FP4_RULE_NONE], err);
    own->host = fp4_calloc(count, sizeof(fp4_bf16 *));
    for (int i = 0; !status && i < count; i++) {
        const fp4_shape shape = spec->shapes[i % spec->group_count];
        const int64_t m = spec->shared_input ? data->spec.input_rows : shape.m;
        fp4_operand_add(operand, NULL, is_input ? m : shape.n, shape.k, shape.k);
    }
    operand->data = fp4_pool_take(&data->pool, fp4_converted_bytes(operand));
    if (!status) status = fp4_pool_check(&data->pool, err);
    const fp4_device *device = data->pool.device;
    for (int i = 0; !status && i < count; i++) {
        const fp4_extent extent = fp4_extent_of(operand, i);
        own->host[i] = make_matrix(spec, is_input, i, extent);
        status = device->backend->upload(device, operand->data + extent.values_at, own->host[i],
                                         extent.rows * extent.k * sizeof(fp4_bf16), err);
    }
    return status;
}

static fp4_status make_biases(fp4_case_data *data, const fp4_case *spec, fp4_error *err)
{
    const int64_t count = data->weights.operand.rows;
    fp4_status status = FP4_OK;
    data->biases = fp4_calloc(count, sizeof *data->biases);
    for (int64_t i = 0; i < count; i++) /* some reach the clamped activation's limits */
        data->biases[i] = (float)((fp4_random_uniform(spec->seed, i) - 0.5) * (i % 7 ? 2 : 20));
    data->spec.biases =
        fp4_pool_upload(&data->pool, data->biases, count * (int64_t)sizeof(float), &status, err);
    return status;
}

/* Each group's id as often as it has rows, and -1 for the rest, in a random order. For free(). */
static int32_t *shuffled_ids(const fp4_case *spec, int64_t slots)
{
    int32_t *ids = memset(fp4_calloc(slots, sizeof *ids), 0xFF, slots * sizeof *ids), *next = ids;
    for (int g = 0; g < spec->group_count; g++)
        for (int64_t row = 0; row < spec->shapes[g].m; row++) *next++ = g;
    for (int64_t slot = slots - 1; slot > 0; slot--) {
        const uint64_t other = fp4_random_bits(spec->seed, slot) % (uint64_t)(slot + 1);
        const int32_t id = ids[other];
        ids[other] = ids[slot];
        ids[slot] = id;
    }
    return ids;
}

static fp4_status make_routing(fp4_case_data *data, const fp4_case *spec, fp4_error *err)
{
    const int64_t slots = data->spec.most_rows, bytes = slots * (int64_t)sizeof(int32_t);
    int32_t *ids = shuffled_ids(spec, slots);
    int32_t *next = data->row_tokens = fp4_calloc(slots, sizeof *next);
    for (int g = 0; g < spec->group_count; g++)
        for (int64_t slot = 0; slot < slots; slot++)
            if (ids[slot] == g) *next++ = (int32_t)(slot / spec->top_k);
    fp4_pool *pool = &data->pool;
    fp4_status status = FP4_OK;
    data->router = (fp4_router){
        .group_count = spec->group_count,
        .rows = {slots, fp4_pool_take(pool, (spec->group_count + 1) * (int64_t)sizeof(int32_t)),
                 fp4_pool_take(pool, bytes), fp4_pool_take(pool, bytes), fp4_pool_take(pool, bytes),
                 spec->top_k}};
    data->router.ids = fp4_pool_upload(pool, ids, bytes, &status, err);
    free(ids);
    return status;
}

static fp4_gemm_spec describe(const fp4_case *spec)
{
    int64_t *group_rows = fp4_calloc(spec->group_count, sizeof *group_rows), rows = 0;
    for (int g = 0; g < spec->group_count; g++) rows += group_rows[g] = spec->shapes[g].m;
    const int64_t tokens = spec->top_k ? rows / spec->top_k + 1 : rows;
    return (fp4_gemm_spec){.sides = spec->dual ? 2 : 1,
                           .activation = spec->activation,
                           .output_type = spec->output_type,
                           .routed = spec->top_k > 0,
                           .separate_inputs = !spec->shared_input,
                           .group_rows = group_rows,
                           .input_rows = tokens,
                           .most_rows = tokens * fp4_max(spec->top_k, 1)};
}

fp4_status fp4_case_open(fp4_case_data *data, const fp4_device *device, const fp4_case *spec,
                         fp4_error *err)
{
    *data = (fp4_case_data){.spec = describe(spec), .pool.device = device};
    fp4_status status = make_operand(data, spec, true, err);
    if (!status) status = make_operand(data, spec, false, err);
    if (!status && spec->biases) status = make_biases(data, spec, err);
    return status || !spec->top_k ? status : make_routing(data, spec, err);
}

static void close_operand(fp4_case_operand *own)
{
    for (int i = 0; i < own->operand.count; i++) free(own->host[i]);
    free(own->host);
    fp4_operand_free(&own->operand);
}

void fp4_case_close(fp4_case_data *data)
{
    close_operand(&data->inputs);
    close_operand(&data->weights);
    free((void *)data->spec.group_rows);
    free(data->biases);
    free(data->row_tokens);
    fp4_pool_release(&data->pool);
}
