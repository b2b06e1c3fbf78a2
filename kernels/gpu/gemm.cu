/* gpu_mma and gpu_fma: the portable product, for any device, shape and scales.
 *
 * Tile      64 tokens by 128 weight rows, 64 of K at a time. One block for each tile.
 * Operands  the canonical layout, decoded exactly to bf16 in shared memory; or bf16 as it is.
 *           gpu_mixed is the same kernel on operands of any two kinds.
 * Threads   share the tile as fragment.h says: for mma.sync and FMA in warps, for MFMA in waves.
 * Sums      each step of K is summed alone and then added in fp32, since tensor cores round
 *           toward zero, and over a long K of one sign that adds up. */
#include <initializer_list>
#include <stdio.h>

#include "kernels/gpu/fragment.h"
#include "kernels/gpu/groups.h"
#include "kernels/gpu/vector.h"
#include "quant/alloc.h"

namespace
{

constexpr int THREADS = 256, TILE_M = 64, TILE_ROWS = 128, TILE_K = 64, VECTOR = 16;
constexpr int STRIDE = TILE_K / 2 + 4; /* words; the padding spreads a fragment over all banks */
static_assert(TILE_M * TILE_K == THREADS * VECTOR, "a thread loads one vector of the input");

struct tiled_group {
    fp4_group group;
    int64_t first_tile;
};

/* A matrix as the kernel reads it. */
struct source {
    fp4_matrix matrix;

    FP4_DEVICE source(const fp4_operand &operand, int index, uint8_t *quantized, fp4_format format)
        : matrix(fp4_as_read(operand.on_device[index], &operand, format, quantized))
    {
    }

    FP4_DEVICE fp4_vector<VECTOR> decode(int64_t row, int64_t column) const
    {
        const fp4_format format = matrix.format;
        fp4_vector<VECTOR> vector = {};
        if (row >= matrix.rows || column >= matrix.k) return vector;
        const int shift = format == FP4_NVFP4 ? 0 : 1; /* vectors to blocks */
        const int64_t at = (row * fp4_row_blocks(format, matrix.k) << shift) + column / VECTOR;
        const uint64_t packed = reinterpret_cast<const uint64_t *>(matrix.codes)[at];
        const float scale = fp4_early_factor(format, matrix.scales[at >> shift], matrix.factor);
#pragma unroll
        for (int i = 0; i < VECTOR; i++) {
            const float value = fp4_from_e2m1(uint32_t(packed >> 4 * i) & 15) * scale;
            vector.pairs[i / 2] |= fp4_bits(value) >> (i % 2 ? 0 : 16);
        }
        return vector;
    }

    FP4_DEVICE void stage(int64_t row, int64_t column, uint32_t *to) const
    {
        fp4_vector<VECTOR> vector;
        if (matrix.codes)
            vector = decode(row, column);
        else
            vector.load(matrix, row, column);
        const uint32_t *p = vector.pairs;
        reinterpret_cast<uint4 *>(to)[0] = make_uint4(p[0], p[1], p[2], p[3]);
        reinterpret_cast<uint4 *>(to)[1] = make_uint4(p[4], p[5], p[6], p[7]);
    }
};

struct arguments {
    fp4_problem problem;
    const tiled_group *groups;
    uint8_t *inputs, *weights;
    void *output;
};

struct tile {
    int index; /* of the group */
    fp4_group group;
    int64_t row, column;
};

template <bool MMA>
using fragments = fp4_fragments<MMA, STRIDE, TILE_K / 2>;
using thread_sums = float[2][4][4];

FP4_DEVICE tile find_tile(const arguments &args)
{
    const int index = fp4_group_of_tile(args.groups, args.problem.group_count, blockIdx.x);
    const tiled_group found = args.groups[index];
    const int64_t within = blockIdx.x - found.first_tile,
                  down = fp4_ceil_div(found.group.m, TILE_M);
    return {index, found.group, within % down * TILE_M,
            within / down * (TILE_ROWS / args.problem.sides)};
}

FP4_DEVICE source weight_source(const arguments &args, const tile &at, int side)
{
    const fp4_problem &problem = args.problem;
    const int index = fp4_weight_index(&problem, at.index, side % problem.sides);
    return {problem.weights, index, args.weights, problem.format};
}

template <bool MMA>
FP4_DEVICE void add_step(thread_sums &sums, const uint32_t *tokens, const uint32_t *rows)
{
#pragma unroll
    for (int i = 0; i < 2; i++)
#pragma unroll
        for (int j = 0; j < 4; j++) {
            float step[4] = {};
            fragments<MMA>::add(step, tokens, rows, i, j);
#pragma unroll
            for (int e = 0; e < 4; e++) sums[i][j][e] += step[e];
        }
}

template <bool MMA>
FP4_DEVICE void sum_tile(const arguments &args, const tile &at, const source &input,
                         thread_sums &sums)
{
    __shared__ __align__(16) uint32_t tokens[TILE_M * STRIDE], rows[TILE_ROWS * STRIDE];
    const int line = threadIdx.x / 4, word = threadIdx.x % 4 * VECTOR / 2;
    const int sides = args.problem.sides;
    const source weight = weight_source(args, at, line / 16);
    const int64_t weight_row = at.column + (sides == 2 ? line / 32 * 16 + line % 16 : line);
    for (int64_t column = 2 * word; column - 2 * word < at.group.k; column += TILE_K) {
        input.stage(at.group.first_row + at.row + line, column, &tokens[line * STRIDE + word]);
        weight.stage(weight_row, column, &rows[line * STRIDE + word]);
        weight.stage(weight_row + 64 / sides, column, &rows[(line + 64) * STRIDE + word]);
        __syncthreads();
        add_step<MMA>(sums, tokens, rows);
        __syncthreads();
    }
}

template <class Fragments>
FP4_DEVICE void store_tile(const arguments &args, const tile &at, float input_factor,
                           const thread_sums &sums)
{
    const fp4_problem &problem = args.problem;
    const int64_t first_row = at.row + Fragments::first_token();
    const int64_t first_column = at.column + Fragments::first_column(problem.sides);
    const float first = weight_source(args, at, 0).matrix.factor;
    const float second = weight_source(args, at, 1).matrix.factor;
#pragma unroll
    for (int n = 0; n < 32; n++) {
        const int i = n / 16, j = n / 4 % 4, e = n % 4;
        const int64_t row = first_row + Fragments::token_offset(i, e);
        const int64_t column = first_column + Fragments::column_offset(j, e, problem.sides);
        if (row >= at.group.m || column >= at.group.n || j * problem.sides >= 4) continue;
        float value = fp4_apply_factors(sums[i][j][e], input_factor, first);
        if (problem.sides == 2)
            value = fp4_gated(problem.activation, value,
                              fp4_apply_factors(sums[i][j % 2 + 2][e], input_factor, second));
        fp4_store(args.output, at.group.output + row * at.group.n + column, problem.output_type,
                  value);
    }
}

template <bool MMA>
__global__ __launch_bounds__(THREADS, 2) void gemm(const arguments args)
{
    const tile at = find_tile(args);
    const source input(args.problem.inputs, at.group.input, args.inputs, args.problem.format);
    thread_sums sums = {};
    sum_tile<MMA>(args, at, input, sums);
    store_tile<fragments<MMA>>(args, at, input.matrix.factor, sums);
}

int64_t tile_count(const fp4_problem *problem, const fp4_group &group)
{
    return fp4_ceil_div(group.m, TILE_M) * fp4_ceil_div(group.n * problem->sides, TILE_ROWS);
}

/* gfx90a's matrix cores take subnormal operands and sums for zero. */
bool mma_would_flush(const fp4_device *device, const fp4_problem *problem)
{
    return problem && fp4_gpu_is(device, "gfx90a") &&
           (fp4_is_extreme(&problem->inputs) || fp4_is_extreme(&problem->weights));
}

template <bool MMA>
auto kernel_for(const fp4_device *device, const fp4_problem *problem)
{
    return MMA && !mma_would_flush(device, problem) ? gemm<true> : gemm<false>;
}

template <bool MMA, bool QUANTIZED>
void plan(const fp4_device *device, const fp4_problem *problem, int, fp4_plan *out)
{
    /* A last entry holds the number of tiles. */
    const int entries = problem->group_count + 1;
    auto *groups = static_cast<tiled_group *>(fp4_calloc(entries, sizeof(tiled_group)));
    for (int g = 0; g < problem->group_count; g++) {
        groups[g].group = problem->groups[g];
        groups[g + 1].first_tile = groups[g].first_tile + tile_count(problem, problem->groups[g]);
    }
    out->table = groups;
    out->table_bytes = entries * int64_t{sizeof *groups};
    if (QUANTIZED) {
        out->weight_bytes = fp4_canonical_bytes(problem->format, &problem->weights);
        out->scratch_bytes = fp4_canonical_bytes(problem->format, &problem->inputs);
    }
    snprintf(out->tiling, sizeof out->tiling, "%dx%d", TILE_M, TILE_ROWS);
    fp4_gpu_preload(device, kernel_for<MMA>(device, problem));
}

void quantize_weights(const fp4_call *call)
{
    if (fp4_is_converted(&call->problem->weights)) return;
    fp4_gpu_quantize(call->device, &call->problem->weights, call->problem->format, call->weights);
}

void quantize_inputs(const fp4_call *call)
{
    if (fp4_is_converted(&call->problem->inputs)) return;
    fp4_gpu_quantize(call->device, &call->problem->inputs, call->problem->format, call->scratch);
}

void leave_as_is(const fp4_call *) {}

template <bool MMA, bool QUANTIZED>
void multiply(const fp4_call *call)
{
    const auto *groups = static_cast<const tiled_group *>(call->plan.table);
    const int64_t tiles = groups[call->problem->group_count].first_tile;
    if (tiles == 0) return;
    const arguments args = {*call->problem, reinterpret_cast<const tiled_group *>(call->table),
                            QUANTIZED ? call->scratch : nullptr,
                            QUANTIZED ? call->weights : nullptr, call->output};
    fp4_gpu_launch(call->device, "the portable product",
                   kernel_for<MMA>(call->device, call->problem), unsigned(tiles), THREADS, args);
}

const char *never_refuses(const fp4_device *, const fp4_problem *)
{
    return nullptr;
}

const char *needs_mma(const fp4_device *device, const fp4_problem *problem)
{
#ifdef __HIP__
    if (mma_would_flush(device, problem)) return "a tensor's size is beyond 2^-40 to 2^40";
    for (const char *architecture : {"gfx90a", "gfx942", "gfx950"})
        if (fp4_gpu_is(device, architecture)) return nullptr;
    return "it needs gfx90a, gfx942 or gfx950";
#else
    return device->capability >= 80 ? nullptr : "it needs sm_80 or later";
#endif
}

} // namespace

fp4_kernel fp4_gpu_mma = {
    .name = "gpu_mma",
    .epsilon = 1e-4,
    .rate = 1,
    .refuses = needs_mma,
    .plan = plan<true, true>,
    .quantize_weights = quantize_weights,
    .quantize_inputs = quantize_inputs,
    .multiply = multiply<true, true>,
#ifdef __HIP__
    .needs_trial = true, /* its MFMA form has run only in the instruction model */
#endif
};

fp4_kernel fp4_gpu_fma = {
    .name = "gpu_fma",
    .epsilon = 1e-4,
    .rate = 1,
    .refuses = never_refuses,
    .plan = plan<false, true>,
    .quantize_weights = quantize_weights,
    .quantize_inputs = quantize_inputs,
    .multiply = multiply<false, true>,
};

/* No trial covers this row, and every error figure rests on it, so it keeps clear of the MFMA. */
#ifdef __HIP__
constexpr bool MIXED_ON_MMA = false;
#else
constexpr bool MIXED_ON_MMA = true;
#endif

fp4_kernel fp4_gpu_mixed = {
    .name = "gpu_mixed",
    .epsilon = 1e-4,
    .rate = 1,
    .refuses = never_refuses,
    .plan = plan<MIXED_ON_MMA, false>,
    .quantize_weights = leave_as_is,
    .quantize_inputs = leave_as_is,
    .multiply = multiply<MIXED_ON_MMA, false>,
};
