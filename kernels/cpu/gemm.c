/* cpu_blas: panels are decoded exactly to fp32 and multiplied by OpenBLAS.
 *
 * Each thread takes whole tiles and calls a single-threaded sgemm. Tiles have a fixed size, so the
 * order of every sum, and with it every bit of the output, is the same on any number of threads. */
#include <cblas.h>
#include <omp.h>
#include <stdio.h>

#include "kernels/cpu/cpu.h"

enum { TILE_M = 512, TILE_N = 512, TILE_K = 256 };

/* One thread's scratch. */
typedef struct {
    float input[TILE_M * TILE_K], weight[TILE_N * TILE_K], sums[2][TILE_M * TILE_N];
} panels;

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

static void fill_panel(const fp4_slice *from, int64_t first_k, int count, float *panel)
{
    const fp4_matrix *matrix = &from->matrix;
    const fp4_format format = matrix->format;
    for (int i = 0; i < from->rows; i++, panel += TILE_K) {
        const int64_t row = fp4_slice_row(from, i);
        const int64_t block =
            row * fp4_row_blocks(format, matrix->k) + fp4_row_blocks(format, first_k);
        if (matrix->codes)
            decode(format, matrix->codes + fp4_code_bytes(format, block), matrix->scales + block,
                   fp4_row_blocks(format, count), matrix->scaling->factor, panel);
        else
            fp4_cpu_widen(matrix->values + row * matrix->stride + first_k, count, panel);
    }
}

static void sum_tile(const fp4_slice *input, const fp4_slice *weights, int sides, panels *own)
{
    const int m = (int)input->rows, n = (int)weights->rows;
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

/* `at` is the tile's first element of the output. */
static void store_tile(const fp4_call *call, const fp4_slice *input, const fp4_slice *weights,
                       const panels *own, int64_t at, int64_t stride)
{
    const fp4_problem *problem = call->problem;
    float factors[2][TILE_N];
    for (int side = 0; side < problem->sides; side++)
        for (int j = 0; j < weights->rows; j++)
            factors[side][j] = fp4_row_factor(&weights[side].matrix, weights->first_row + j);
    for (int i = 0, from = 0; i < input->rows; i++, at += stride) {
        const float factor = fp4_row_factor(&input->matrix, fp4_slice_row(input, i));
        for (int j = 0; j < weights->rows; j++, from++) {
            float sums[2] = {0};
            for (int side = 0; side < problem->sides; side++) {
                const int64_t row = weights[side].matrix.first_row + weights->first_row + j;
                sums[side] = fp4_apply_factors(own->sums[side][from], factor, factors[side][j]);
                if (problem->biases) sums[side] += problem->biases[row];
            }
            if (problem->sides == 2) sums[0] = fp4_gated(problem->activation, sums[0], sums[1]);
            fp4_store(call->output, at + j, problem->output_type, sums[0]);
        }
    }
}

static void do_tile(const fp4_call *call, int64_t slot, int64_t column, panels *own)
{
    const fp4_group_list *groups = &call->groups;
    const int g = fp4_group_of_tile_slot(groups, slot, TILE_M);
    const fp4_group group = fp4_group_at(groups, g);
    const int64_t row = (slot - fp4_first_tile_slot(groups, g, TILE_M)) * TILE_M;
    if (row >= group.m || column >= group.n) return;
    const fp4_slice input = {fp4_matrix_at(&call->inputs, group.input), group.first_row + row,
                             fp4_min(TILE_M, group.m - row), fp4_gathered_rows(call)};
    fp4_operand operand = call->problem->weights;
    operand.data = call->weights;
    fp4_slice weights[2] = {0};
    for (int side = 0; side < call->problem->sides; side++)
        weights[side] =
            (fp4_slice){fp4_matrix_at(&operand, fp4_weight_index(groups->count, g, side)), column,
                        fp4_min(TILE_N, group.n - column)};
    const int64_t stride = fp4_output_stride(groups, &group);
    sum_tile(&input, weights, call->problem->sides, own);
    store_tile(call, &input, weights, own, group.output + row * stride + column, stride);
    fp4_cpu_note_progress(call->queue);
}

static int64_t tiles_across(const fp4_problem *problem)
{
    return fp4_ceil_div(problem->weights.most_rows, TILE_N);
}

static void multiply(const fp4_call *call)
{
    const int64_t across = tiles_across(call->problem);
    const int64_t count = fp4_tile_slots(&call->groups, TILE_M) * across;
    call->queue->launches++;
#pragma omp parallel for num_threads(call->plan.scratch_bytes / sizeof(panels)) schedule(dynamic)
    for (int64_t i = 0; i < count; i++)
        do_tile(call, i / across, i % across * TILE_N,
                (panels *)call->scratch + omp_get_thread_num());
}

/* The workers' scratch takes no more than an eighth of the memory. */
static void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
{
    const fp4_device *device = queue->device;
    const fp4_group_list most = {problem->group_count, {problem->most_rows}};
    const int64_t tiles = fp4_tile_slots(&most, TILE_M) * tiles_across(problem);
    const int64_t room = device->memory_bytes / 8 / (int64_t)sizeof(panels);
    const int64_t workers = fp4_max(fp4_min(device->processors, fp4_min(tiles, room)), 1);
    out->scratch_bytes = workers * (int64_t)sizeof(panels);
    snprintf(out->tiling, sizeof out->tiling, "%dx%d", TILE_M, TILE_N);
}

static const char *never_refuses(const fp4_device *device, const fp4_problem *problem)
{
    return NULL;
}

const fp4_kernel fp4_cpu_kernel = {
    .name = "cpu_blas",
    .epsilon = 1e-5,
    .rate = 1,
    .refuses = never_refuses,
    .plan = plan,
    .multiply = multiply,
};

const fp4_kernel fp4_cpu_mixed = {
    .name = "cpu_mixed",
    .epsilon = 1e-5,
    .rate = 1,
    .refuses = never_refuses,
    .plan = plan,
    .multiply = multiply,
    .takes_mixed = true,
};
