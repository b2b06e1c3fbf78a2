/* gpu_mma and gpu_fma: the portable GEMM, for any device, shape and scales.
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
#include "kernels/gpu/vector.h"

namespace
{

constexpr int THREADS = 256, TILE_M = 64, TILE_ROWS = 128, TILE_K = 64, VECTOR = 16;
constexpr int STRIDE = TILE_K / 2 + 4; /* words; the padding spreads a fragment over all banks */
static_assert(TILE_M * TILE_K == THREADS * VECTOR, "a thread loads one vector of the input");

/* A matrix as the kernel reads it. */
struct source {
    fp4_matrix matrix;
    float factor;

    FP4_DEVICE source(const fp4_operand &operand, int index)
        : matrix(fp4_matrix_at(&operand, index)), factor(matrix.scaling->factor)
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
        const float scale = fp4_early_factor(format, matrix.scales[at >> shift], factor);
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
    fp4_operand inputs, weights;
    fp4_group_list groups;
    const int32_t *row_tokens;
    const float *biases;
    void *output;
    int64_t slots; /* of tiles down all groups */
    int sides;
    fp4_activation activation;
    fp4_type output_type;
};

struct tile {
    int index; /* of the group */
    fp4_group group;
    int64_t row, column;
};

template <bool MMA>
using fragments = fp4_fragments<MMA, STRIDE, TILE_K / 2>;
using thread_sums = float[2][4][4];

/* Bands of tiles share their tokens, which then stay in the cache while the weights go by. */
FP4_DEVICE tile find_tile(const arguments &args)
{
    constexpr unsigned BAND = 16;
    const auto slots = unsigned(args.slots), across = gridDim.x / slots;
    const unsigned top = blockIdx.x / (BAND * across) * BAND, height = min(BAND, slots - top);
    const unsigned within = blockIdx.x - top * across, slot = top + within % height;
    const int index = fp4_per_lane(fp4_group_of_tile_slot(&args.groups, slot, TILE_M));
    return {index, fp4_group_at(&args.groups, index),
            (slot - fp4_first_tile_slot(&args.groups, index, TILE_M)) * TILE_M,
            int64_t{within / height} * (TILE_ROWS / args.sides)};
}

FP4_DEVICE source weight_source(const arguments &args, const tile &at, int side)
{
    return {args.weights, fp4_weight_index(args.groups.count, at.index, side % args.sides)};
}

/* The row of the input for a row of the tile. Rows past the group's end repeat its last. */
FP4_DEVICE int64_t input_row(const arguments &args, const tile &at, int64_t row)
{
    return fp4_source_row(args.row_tokens,
                          at.group.first_row + fp4_min(at.row + row, at.group.m - 1));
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
    const int sides = args.sides;
    const int64_t token = input_row(args, at, line);
    const source weight = weight_source(args, at, line / 16);
    const int64_t weight_row = at.column + (sides == 2 ? line / 32 * 16 + line % 16 : line);
    for (int64_t column = 2 * word; column - 2 * word < at.group.k; column += TILE_K) {
        input.stage(token, column, &tokens[line * STRIDE + word]);
        weight.stage(weight_row, column, &rows[line * STRIDE + word]);
        weight.stage(weight_row + 64 / sides, column, &rows[(line + 64) * STRIDE + word]);
        __syncthreads();
        add_step<MMA>(sums, tokens, rows);
        __syncthreads();
    }
}

template <class Fragments>
FP4_DEVICE void store_tile(const arguments &args, const tile &at, const source &input,
                           const thread_sums &sums)
{
    const int64_t first_column = at.column + Fragments::first_column(args.sides);
    const int64_t stride = fp4_output_stride(&args.groups, &at.group);
    const fp4_matrix gate = weight_source(args, at, 0).matrix,
                     up = weight_source(args, at, 1).matrix;
#pragma unroll
    for (int n = 0; n < 32; n++) {
        const int i = n / 16, j = n / 4 % 4, e = n % 4;
        const int row = Fragments::first_token() + Fragments::token_offset(i, e);
        const int64_t column = first_column + Fragments::column_offset(j, e, args.sides);
        if (at.row + row >= at.group.m || column >= at.group.n || j * args.sides >= 4) continue;
        const float factor = fp4_row_factor(&input.matrix, input_row(args, at, row));
        const auto finished = [&](float sum, const fp4_matrix &side) {
            sum = fp4_apply_factors(sum, factor, fp4_row_factor(&side, column));
            return args.biases ? sum + args.biases[side.first_row + column] : sum;
        };
        float value = finished(sums[i][j][e], gate);
        if (args.sides == 2)
            value = fp4_gated(args.activation, value, finished(sums[i][j % 2 + 2][e], up));
        fp4_store(args.output, at.group.output + (at.row + row) * stride + column, args.output_type,
                  value);
    }
}

template <bool MMA>
__global__ __launch_bounds__(THREADS, 2) void gemm(const arguments args)
{
    const tile at = find_tile(args);
    if (at.row >= at.group.m || at.column >= at.group.n) return;
    const source input(args.inputs, at.group.input);
    thread_sums sums = {};
    sum_tile<MMA>(args, at, input, sums);
    store_tile<fragments<MMA>>(args, at, input, sums);
}

/* gfx90a's matrix cores take subnormal operands and sums for zero. */
bool mma_flushes(const fp4_device *device)
{
    return fp4_gpu_is(device, "gfx90a");
}

template <bool MMA>
void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
{
    out->needs_moderate_inputs = MMA && mma_flushes(queue->device);
    snprintf(out->tiling, sizeof out->tiling, "%dx%d", TILE_M, TILE_ROWS);
    fp4_gpu_preload(queue, gemm<MMA>);
    fp4_gpu_preload_converter(queue, &problem->inputs);
}

template <bool MMA>
void multiply(const fp4_call *call)
{
    const fp4_problem &problem = *call->problem;
    arguments args = {call->inputs,
                      problem.weights,
                      call->groups,
                      fp4_gathered_rows(call),
                      problem.biases,
                      call->output,
                      fp4_tile_slots(&call->groups, TILE_M),
                      problem.sides,
                      problem.activation,
                      problem.output_type};
    args.weights.data = call->weights;
    const int64_t across = fp4_ceil_div(problem.weights.most_rows * problem.sides, TILE_ROWS);
    if (args.slots * across == 0) return;
    fp4_gpu_launch(call->queue, "the portable GEMM", gemm<MMA>, unsigned(args.slots * across),
                   THREADS, args);
}

const char *never_refuses(const fp4_device *, const fp4_problem *)
{
    return nullptr;
}

const char *needs_mma(const fp4_device *device, const fp4_problem *problem)
{
#ifdef __HIP__
    if (problem && mma_flushes(device) && (problem->extreme_inputs || problem->facts.extreme))
        return "a tensor's size is beyond 2^-40 to 2^40";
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
    .plan = plan<true>,
    .multiply = multiply<true>,
#ifdef __HIP__
    .needs_trial = true, /* its MFMA form has run only in the instruction model */
#endif
};

fp4_kernel fp4_gpu_fma = {
    .name = "gpu_fma",
    .epsilon = 1e-4,
    .rate = 1,
    .refuses = never_refuses,
    .plan = plan<false>,
    .multiply = multiply<false>,
};

/* Every error figure rests on this kernel, and no trial covers it, so it avoids the MFMA. */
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
    .plan = plan<MIXED_ON_MMA>,
    .multiply = multiply<MIXED_ON_MMA>,
    .takes_mixed = true,
};
