/* cpu_blas: panels are decoded exactly to fp32 and multiplied by OpenBLAS.
 *
 * Each thread takes whole tiles and calls a single-threaded sgemm. Tiles have a fixed size, so the
 * order of every sum, and with it every bit of the output, is the same on any number of threads. */
#include <cblas.h>
#include <omp.h>
#include <stdio.h>

#include "kernels/cpu/cpu.h"
#include "quant/alloc.h"

enum { TILE_M = 512, TILE_N = 512, TILE_K = 256 };

typedef struct {
    int group;
    int64_t row, column;
} tile;

/* One thread's scratch. */
typedef struct {
    float input[TILE_M * TILE_K], weight[TILE_N * TILE_K], sums[2][TILE_M * TILE_N];
} panels;

/* Rows of a matrix. */
typedef struct {
    fp4_matrix matrix;
    int64_t first_row;
    int rows;
} slice;

static float code_pairs[256][2];

__attribute__((constructor)) static void fill_code_pairs(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        code_pairs[byte][0] = fp4_from_e2m1(byte & 15);
        code_pairs[byte][1] = fp4_from_e2m1(byte >> 4);
    }
}

FP4_VECTORIZED void fp4_cpu_widen(const fp4_bf16 *values, int64_t count, float *out)
{
    for (int64_t i = 0; i < count; i++) out[i] = fp4_from_bf16(values[i]);
}

FP4_HOST_DEVICE void decode_as(fp4_format format, const uint8_t *restrict codes,
                               const uint8_t *restrict scales, int64_t blocks, float late_factor,
                               float *restrict out)
{
    const int64_t pairs = fp4_block_size(format) / 2;
    for (int64_t b = 0; b < blocks; b++, codes += pairs, out += 2 * pairs) {
        const float scale = fp4_early_factor(format, scales[b], late_factor);
        float values[FP4_MXFP4_BLOCK]; /* a pair is one move, and the products are whole vectors */
        for (int64_t i = 0; i < pairs; i++)
            memcpy(&values[2 * i], code_pairs[codes[i]], sizeof code_pairs[0]);
        for (int64_t i = 0; i < 2 * pairs; i++) out[i] = values[i] * scale;
    }
}

FP4_VECTORIZED static void decode(fp4_format format, const uint8_t *codes, const uint8_t *scales,
                                  int64_t blocks, float late_factor, float *out)
{
    if (format == FP4_NVFP4)
        decode_as(FP4_NVFP4, codes, scales, blocks, late_factor, out);
    else
        decode_as(FP4_MXFP4, codes, scales, blocks, late_factor, out);
}

static void fill_panel(const slice *from, int64_t first_k, int count, float *panel)
{
    const fp4_matrix *matrix = &from->matrix;
    const fp4_format format = matrix->format;
    for (int64_t row = from->first_row; row < from->first_row + from->rows; row++) {
        const int64_t block =
            row * fp4_row_blocks(format, matrix->k) + fp4_row_blocks(format, first_k);
        if (matrix->codes)
            decode(format, matrix->codes + fp4_code_bytes(format, block), matrix->scales + block,
                   fp4_row_blocks(format, count), matrix->factor, panel);
        else
            fp4_cpu_widen(matrix->values + row * matrix->k + first_k, count, panel);
        panel += TILE_K;
    }
}

static void sum_tile(const slice *input, const slice *weights, int sides, panels *own)
{
    const int m = input->rows, n = weights->rows;
    for (int side = 0; side < sides; side++) memset(own->sums[side], 0, sizeof(float) * m * n);
    for (int64_t first_k = 0; first_k < input->matrix.k; first_k += TILE_K) {
        const int count = (int)fp4_min(TILE_K, input->matrix.k - first_k);
        fill_panel(input, first_k, count, own->input);
        for (int side = 0; side < sides; side++) {
            fill_panel(&weights[side], first_k, count, own->weight);
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, count, 1, own->input, TILE_K,
                        own->weight, TILE_K, 1, own->sums[side], n);
        }
    }
}

static void store_tile(const fp4_call *call, const tile *at, const slice *input,
                       const slice *weights, const panels *own)
{
    const fp4_problem *problem = call->problem;
    const fp4_group *group = &problem->groups[at->group];
    const float a = input->matrix.factor, first = weights[0].matrix.factor;
    const float second = weights[problem->sides - 1].matrix.factor;
    for (int i = 0, from = 0; i < input->rows; i++) {
        const int64_t to = group->output + (at->row + i) * group->n + at->column;
        for (int j = 0; j < weights->rows; j++, from++) {
            float value = fp4_apply_factors(own->sums[0][from], a, first);
            if (problem->sides == 2)
                value = fp4_gated(problem->activation, value,
                                  fp4_apply_factors(own->sums[1][from], a, second));
            fp4_store(call->output, to + j, problem->output_type, value);
        }
    }
}

/* Their scratch takes no more than a quarter of the memory. */
static int count_workers(const fp4_device *device, const fp4_plan *plan)
{
    const int64_t tiles = plan->table_bytes / (int64_t)sizeof(tile);
    const int64_t room = device->memory_bytes / 4 / (int64_t)sizeof(panels);
    return (int)fp4_max(fp4_min(device->processors, fp4_min(tiles, room)), 1);
}

static uint8_t *quantized_inputs(const fp4_call *call)
{
    return call->scratch + count_workers(call->device, &call->plan) * sizeof(panels);
}

static void do_tile(const fp4_call *call, const tile *at, bool quantized, panels *own)
{
    const fp4_problem *problem = call->problem;
    const fp4_group *group = &problem->groups[at->group];
    const slice input = {.matrix = fp4_as_read(problem->inputs.matrices[group->input],
                                               &problem->inputs, problem->format,
                                               quantized ? quantized_inputs(call) : NULL),
                         .first_row = group->first_row + at->row,
                         .rows = (int)fp4_min(TILE_M, group->m - at->row)};
    slice weights[2];
    for (int side = 0; side < 2; side++) {
        const int index = fp4_weight_index(problem, at->group, side % problem->sides);
        weights[side] =
            (slice){.matrix = fp4_as_read(problem->weights.matrices[index], &problem->weights,
                                          problem->format, quantized ? call->weights : NULL),
                    .first_row = at->column,
                    .rows = (int)fp4_min(TILE_N, group->n - at->column)};
    }
    sum_tile(&input, weights, problem->sides, own);
    store_tile(call, at, &input, weights, own);
}

static void do_tiles(const fp4_call *call, bool quantized)
{
    const tile *tiles = call->plan.table;
    const int64_t count = call->plan.table_bytes / (int64_t)sizeof *tiles;
#pragma omp parallel for num_threads(count_workers(call->device, &call->plan)) schedule(dynamic)
    for (int64_t i = 0; i < count; i++)
        do_tile(call, &tiles[i], quantized, (panels *)call->scratch + omp_get_thread_num());
}

static void plan_tiles(const fp4_device *device, const fp4_problem *problem, int variant,
                       fp4_plan *plan)
{
    tile *tiles = NULL;
    int64_t count = 0;
    for (int g = 0; g < problem->group_count; g++)
        for (int64_t row = 0; row < problem->groups[g].m; row += TILE_M)
            for (int64_t column = 0; column < problem->groups[g].n; column += TILE_N) {
                tiles = fp4_grow(tiles, count, sizeof *tiles);
                tiles[count++] = (tile){.group = g, .row = row, .column = column};
            }
    plan->table = tiles;
    plan->table_bytes = count * (int64_t)sizeof *tiles;
    plan->scratch_bytes = count_workers(device, plan) * (int64_t)sizeof(panels);
    snprintf(plan->tiling, sizeof plan->tiling, "%dx%d", TILE_M, TILE_N);
}

static void plan_quantized(const fp4_device *device, const fp4_problem *problem, int variant,
                           fp4_plan *plan)
{
    plan_tiles(device, problem, variant, plan);
    plan->weight_bytes = fp4_canonical_bytes(problem->format, &problem->weights);
    plan->scratch_bytes += fp4_canonical_bytes(problem->format, &problem->inputs);
}

static void quantize_weights(const fp4_call *call)
{
    if (fp4_is_converted(&call->problem->weights)) return;
    fp4_cpu_quantize(call->device, &call->problem->weights, call->problem->format, call->weights);
}

static void quantize_inputs(const fp4_call *call)
{
    if (fp4_is_converted(&call->problem->inputs)) return;
    fp4_cpu_quantize(call->device, &call->problem->inputs, call->problem->format,
                     quantized_inputs(call));
}

static void multiply_quantized(const fp4_call *call)
{
    do_tiles(call, true);
}

static void multiply_as_given(const fp4_call *call)
{
    do_tiles(call, false);
}

static void leave_as_is(const fp4_call *call) {}

static const char *never_refuses(const fp4_device *device, const fp4_problem *problem)
{
    return NULL;
}

const fp4_kernel fp4_cpu_kernel = {
    .name = "cpu_blas",
    .epsilon = 1e-5,
    .rate = 1,
    .refuses = never_refuses,
    .plan = plan_quantized,
    .quantize_weights = quantize_weights,
    .quantize_inputs = quantize_inputs,
    .multiply = multiply_quantized,
};

const fp4_kernel fp4_cpu_mixed = {
    .name = "cpu_mixed",
    .epsilon = 1e-5,
    .rate = 1,
    .refuses = never_refuses,
    .plan = plan_tiles,
    .quantize_weights = leave_as_is,
    .quantize_inputs = leave_as_is,
    .multiply = multiply_as_given,
};
