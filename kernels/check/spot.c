#include "kernels/check/spot.h"

#include <stdlib.h>

#include "kernels/check/judge.h"
#include "quant/alloc.h"

enum { MOST_GROUPS = 16, MOST_ROWS = 12, MOST_COLUMNS = 24 };

/* Up to `count` of `size` indices, evenly spaced from the first to the last. */
typedef struct {
    int64_t size, count;
} sample;

static sample sample_of(int64_t size, int64_t most)
{
    return (sample){size, fp4_min(size, most)};
}

static int64_t pick(sample from, int64_t i)
{
    return from.count < 2 ? 0 : i * (from.size - 1) / (from.count - 1);
}

static fp4_status fetch_codes(const fp4_device *device, const fp4_matrix *matrix, int64_t row,
                              double *values, fp4_error *err)
{
    const fp4_format format = matrix->format;
    const int64_t blocks = fp4_row_blocks(format, matrix->k),
                  bytes = fp4_code_bytes(format, blocks);
    uint8_t *codes = fp4_calloc(bytes + blocks, 1), *scales = codes + bytes;
    fp4_status status =
        device->backend->download(device, codes, matrix->codes + row * bytes, bytes, err);
    if (!status)
        status =
            device->backend->download(device, scales, matrix->scales + row * blocks, blocks, err);
    for (int64_t i = 0; i < matrix->k; i++)
        values[i] = fp4_decode(format, codes[i / 2] >> i % 2 * 4 & 15,
                               scales[i / fp4_block_size(format)], matrix->tensor.decode);
    free(codes);
    return status;
}

static fp4_status fetch_row(const fp4_product *product, const fp4_operand *operand, int index,
                            int64_t row, double *values, fp4_error *err)
{
    const fp4_device *device = product->call.device;
    const fp4_matrix *matrix = &operand->matrices[index];
    const int64_t k = matrix->k;
    if (matrix->codes) return fetch_codes(device, matrix, row, values, err);
    fp4_bf16 *bits = fp4_calloc(k, sizeof *bits);
    const fp4_status status =
        device->backend->download(device, bits, matrix->values + row * k, k * sizeof *bits, err);
    if (product->kernel == device->backend->mixed)
        for (int64_t i = 0; i < k; i++)
            values[i] = (double)fp4_from_bf16(bits[i]) * (matrix->converted ? matrix->factor : 1);
    else
        fp4_reference_round(product->call.problem->format, bits, k,
                            fp4_from_bf16(operand->ranges[index].amax), values);
    free(bits);
    return status;
}

/* The quantized values of the sampled rows, for free(). Does nothing once *status is a failure. */
static double *fetch(const fp4_product *product, const fp4_operand *operand, int index,
                     int64_t first_row, sample rows, fp4_status *status, fp4_error *err)
{
    const int64_t k = operand->matrices[index].k;
    double *values = fp4_calloc(rows.count * k, sizeof *values);
    for (int64_t i = 0; i < rows.count && !*status; i++)
        *status =
            fetch_row(product, operand, index, first_row + pick(rows, i), values + i * k, err);
    return values;
}

static fp4_status check_group(const fp4_product *product, int g, fp4_error *err)
{
    const fp4_call *call = &product->call;
    const fp4_problem *problem = call->problem;
    const fp4_group *group = &problem->groups[g];
    const sample rows = sample_of(group->m, MOST_ROWS), columns = sample_of(group->n, MOST_COLUMNS);
    fp4_dot products[2][MOST_ROWS * MOST_COLUMNS] = {0};
    fp4_status status = FP4_OK;
    double *a =
        fetch(product, &problem->inputs, group->input, group->first_row, rows, &status, err);
    for (int side = 0; side < problem->sides; side++) {
        const int index = fp4_weight_index(problem, g, side);
        double *w = fetch(product, &problem->weights, index, 0, columns, &status, err);
        fp4_reference_product(a, w, rows.count, columns.count, group->k, products[side]);
        free(w);
    }
    free(a);

    const int size = fp4_type_size(problem->output_type);
    char *line = fp4_calloc(group->n, size);
    fp4_judge judge = {.problem = problem, .epsilon = product->kernel->epsilon};
    for (int64_t i = 0, at = 0; i < rows.count && !status; i++) {
        const char *from = (char *)call->output + (group->output + pick(rows, i) * group->n) * size;
        status = call->device->backend->download(call->device, line, from, group->n * size, err);
        for (int64_t j = 0; j < columns.count; j++, at++)
            fp4_judge_add(&judge, (fp4_dot[]){products[0][at], products[1][at]},
                          fp4_load(line, pick(columns, j), problem->output_type), pick(rows, i),
                          pick(columns, j));
    }
    free(line);
    /* The bound is on a whole group's norm, which a sample does not have; an element's holds. */
    return status || !judge.has_stray ? status : fp4_judge_verdict(&judge, g, err);
}

fp4_status fp4_spot_check(const fp4_product *product, fp4_error *err)
{
    const fp4_problem *problem = product->call.problem;
    int *busy = fp4_calloc(problem->group_count, sizeof *busy), count = 0;
    for (int g = 0; g < problem->group_count; g++)
        if (problem->groups[g].m > 0) busy[count++] = g;
    const sample groups = sample_of(count, MOST_GROUPS);
    fp4_status status = FP4_OK;
    for (int64_t i = 0; i < groups.count && !status; i++)
        status = check_group(product, busy[pick(groups, i)], err);
    free(busy);
    if (status)
        fp4_error_prefix(err, "kernel %s on %s", product->kernel->name, product->call.device->name);
    return status;
}
