#include "kernels/check/case.h"

#include <stdlib.h>

#include "kernels/operand.h"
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

static fp4_status add_matrix(fp4_case_data *data, const fp4_case *spec, bool is_input, int64_t rows,
                             int64_t k, fp4_error *err)
{
    fp4_operand *operand = is_input ? &data->problem.inputs : &data->problem.weights;
    const source from = {spec, fp4_random_bits(spec->seed, 2 * operand->count + is_input),
                         is_input};
    /* Weights are small enough to keep a gate where its activation bends, and each matrix has
     * another size, so that a tensor scale taken from the wrong one shows. */
    const float size =
        is_input ? 1 : (1 + 0.37f * (float)(operand->count % 5)) / sqrtf((float)k + 1);
    fp4_bf16 *host = fp4_calloc(rows * k, sizeof *host);
#pragma omp parallel for if (rows * k > 1 << 18)
    for (int64_t row = 0; row < rows; row++) fill_row(&from, row, k, size, host + row * k);
    (is_input ? data->inputs : data->weights)[operand->count] = host;

    const fp4_device *device = data->pool.device;
    fp4_bf16 *values = fp4_pool_take(&data->pool, rows * k * (int64_t)sizeof *host);
    fp4_operand_add(operand, values, rows, k);
    const fp4_status status = fp4_pool_check(&data->pool, err);
    if (status) return status;
    return device->backend->upload(device, values, host, rows * k * sizeof *host, err);
}

/* Gives the rows of all groups together. */
static int64_t make_groups(fp4_problem *problem, const fp4_case *spec)
{
    fp4_group *groups = fp4_calloc(spec->group_count, sizeof *groups);
    int64_t rows = 0, outputs = 0;
    for (int g = 0; g < spec->group_count; g++) {
        const fp4_shape shape = spec->shapes[g];
        groups[g] = (fp4_group){.m = shape.m, .n = shape.n, .k = shape.k, .output = outputs};
        if (spec->shared_input)
            groups[g].first_row = rows;
        else
            groups[g].input = g;
        rows += shape.m;
        outputs += shape.m * shape.n;
    }
    problem->groups = groups;
    return rows;
}

fp4_status fp4_case_open(fp4_case_data *data, const fp4_device *device, const fp4_case *spec,
                         fp4_error *err)
{
    const int count = spec->group_count;
    *data = (fp4_case_data){.problem = {.group_count = count,
                                        .sides = spec->dual ? 2 : 1,
                                        .activation = spec->activation,
                                        .output_type = spec->output_type},
                            .inputs = fp4_calloc(count, sizeof(fp4_bf16 *)),
                            .weights = fp4_calloc(2 * (size_t)count, sizeof(fp4_bf16 *)),
                            .pool.device = device};
    const int64_t all_rows = make_groups(&data->problem, spec);
    const fp4_shape *shapes = spec->shapes;
    fp4_status status = FP4_OK;
    for (int g = 0; !status && g < (spec->shared_input ? 1 : count); g++)
        status = add_matrix(data, spec, true, spec->shared_input ? all_rows : shapes[g].m,
                            shapes[g].k, err);
    for (int i = 0; !status && i < data->problem.sides * count; i++)
        status = add_matrix(data, spec, false, shapes[i % count].n, shapes[i % count].k, err);
    if (!status) status = fp4_operand_scan(&data->problem.inputs, &data->pool, err);
    if (!status) status = fp4_operand_scan(&data->problem.weights, &data->pool, err);
    return status;
}

void fp4_case_close(fp4_case_data *data)
{
    for (int i = 0; i < data->problem.inputs.count; i++) free(data->inputs[i]);
    for (int i = 0; i < data->problem.weights.count; i++) free(data->weights[i]);
    free(data->inputs);
    free(data->weights);
    free((void *)data->problem.groups);
    fp4_operand_free(&data->problem.inputs);
    fp4_operand_free(&data->problem.weights);
    fp4_pool_release(&data->pool);
}
