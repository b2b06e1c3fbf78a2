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

/* Does nothing once *status is a failure. For free(). */
static void *download(const fp4_device *device, const void *from, int64_t bytes, fp4_status *status,
                      fp4_error *err)
{
    void *copy = fp4_calloc(bytes, 1);
    if (!*status) *status = device->backend->download(device, copy, from, bytes, err);
    return copy;
}

static fp4_status fetch_codes(const fp4_device *device, const fp4_matrix *matrix, int64_t row,
                              float tensor_scale, double *values, fp4_error *err)
{
    const fp4_format format = matrix->format;
    const int64_t blocks = fp4_row_blocks(format, matrix->k),
                  bytes = fp4_code_bytes(format, blocks);
    fp4_status status = FP4_OK;
    uint8_t *codes = download(device, matrix->codes + row * bytes, bytes, &status, err);
    uint8_t *scales = download(device, matrix->scales + row * blocks, blocks, &status, err);
    for (int64_t i = 0; i < matrix->k; i++)
        values[i] = fp4_decode(format, codes[i / 2] >> i % 2 * 4 & 15,
                               scales[i / fp4_block_size(format)], tensor_scale);
    free(codes);
    free(scales);
    return status;
}

/* The reference quantizes plain operands here, so that the device's quantizer is checked. */
static fp4_status fetch_row(const fp4_conversion *operand, int index, int64_t row, double *values,
                            fp4_error *err)
{
    const fp4_device *device = operand->pool.device;
    const bool plain = fp4_conversion_is_plain(operand);
    const fp4_matrix matrix = fp4_host_matrix(plain ? &operand->source : &operand->result, index);
    const fp4_scaling scaling = operand->scalings[index];
    if (matrix.codes) return fetch_codes(device, &matrix, row, scaling.tensor.decode, values, err);
    fp4_status status = FP4_OK;
    fp4_bf16 *bits = download(device, matrix.values + row * matrix.stride,
                              matrix.k * (int64_t)sizeof *bits, &status, err);
    fp4_reference_values(plain ? matrix.rule : FP4_RULE_NONE, bits, matrix.k, scaling.amax, values);
    free(bits);
    if (plain) return status;
    fp4_bf16 *amax = download(device, matrix.row_amax + row, sizeof *amax, &status, err);
    const double factor =
        matrix.rule == FP4_RULE_FP8_TOKEN ? fp4_token_scale(fp4_from_bf16(*amax)) : scaling.factor;
    for (int64_t i = 0; i < matrix.k; i++) values[i] *= factor;
    free(amax);
    return status;
}

/* The reference's products for one side of a group, at the sampled rows `a` and columns. */
static fp4_status multiply(const fp4_spot *spot, const fp4_group *group, int index, const double *a,
                           sample rows, sample columns, fp4_dot *products, fp4_error *err)
{
    const fp4_gemm *gemm = spot->gemm;
    const int64_t first = fp4_extent_of(&gemm->weights->source, index).first_row;
    double *w = fp4_calloc(columns.count * group->k, sizeof *w);
    fp4_status status = FP4_OK;
    for (int64_t j = 0; j < columns.count && !status; j++)
        status = fetch_row(gemm->weights, index, pick(columns, j), w + j * group->k, err);
    fp4_reference_product(a, w, rows.count, columns.count, group->k, products);
    free(w);
    if (!gemm->problem.biases) return status;
    float *biases = download(gemm->pool.device, gemm->problem.biases + first,
                             group->n * (int64_t)sizeof *biases, &status, err);
    for (int64_t at = 0; at < rows.count * columns.count; at++)
        products[at] = fp4_with_bias(products[at], biases[pick(columns, at % columns.count)]);
    free(biases);
    return status;
}

static fp4_status check_group(const fp4_spot *spot, int g, fp4_error *err)
{
    const fp4_problem *problem = &spot->gemm->problem;
    const fp4_group *group = &problem->groups[g];
    const sample rows = sample_of(group->m, MOST_ROWS), columns = sample_of(group->n, MOST_COLUMNS);
    fp4_dot products[2][MOST_ROWS * MOST_COLUMNS] = {0};
    fp4_status status = FP4_OK;
    double *a = fp4_calloc(rows.count * group->k, sizeof *a);
    for (int64_t i = 0; i < rows.count && !status; i++) {
        const int64_t row = group->first_row + pick(rows, i);
        status = fetch_row(spot->inputs, group->input,
                           spot->row_tokens ? spot->row_tokens[row] : row, a + i * group->k, err);
    }
    for (int side = 0; side < problem->sides && !status; side++)
        status = multiply(spot, group, fp4_weight_index(problem->group_count, g, side), a, rows,
                          columns, products[side], err);
    free(a);

    const int size = fp4_type_size(problem->output_type);
    fp4_judge judge = {.problem = problem, .epsilon = spot->gemm->kernel->epsilon};
    for (int64_t i = 0, at = 0; i < rows.count && !status; i++) {
        const char *from =
            (const char *)spot->output + (group->output + pick(rows, i) * group->n) * size;
        void *line = download(spot->gemm->pool.device, from, group->n * size, &status, err);
        for (int64_t j = 0; j < columns.count; j++, at++)
            fp4_judge_add(&judge, (fp4_dot[]){products[0][at], products[1][at]},
                          fp4_load(line, pick(columns, j), problem->output_type), pick(rows, i),
                          pick(columns, j));
        free(line);
    }
    /* The bound is on a whole group's norm, which a sample does not have; an element's holds. */
    return status || !judge.has_stray ? status : fp4_judge_verdict(&judge, g, err);
}

fp4_status fp4_spot_check(const fp4_spot *spot, fp4_error *err)
{
    const fp4_gemm *gemm = spot->gemm;
    const fp4_problem *problem = &gemm->problem;
    int *busy = fp4_calloc(problem->group_count, sizeof *busy), count = 0;
    for (int g = 0; g < problem->group_count; g++)
        if (problem->groups[g].m > 0) busy[count++] = g;
    const sample groups = sample_of(count, MOST_GROUPS);
    fp4_status status = FP4_OK;
    for (int64_t i = 0; i < groups.count && !status; i++)
        status = check_group(spot, busy[pick(groups, i)], err);
    free(busy);
    if (status)
        fp4_error_prefix(err, "kernel %s on %s", gemm->kernel->name, gemm->pool.device->name);
    return status;
}
