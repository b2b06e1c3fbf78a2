/* Writes weights in the sm90 layout (layout.h), from codes or straight from bf16. Four neighbouring
 * threads read one k-block of one row. */
#include "kernels/gpu/vector.h"
#include "kernels/sm90/formats.h"
#include "kernels/sm90/launchers.h"

namespace
{

constexpr int THREADS = FP4_SM90_CONSUMERS, COLUMNS = 128; /* of K, for a block at a time */

struct arguments {
    fp4_operand weights;
    const fp4_sm90_place *places;
    const float *biases;
    uint8_t *out;
    int sides;
};

/* One of a thread's two rows. */
template <class Path, fp4_format FORMAT, bool CONVERTED>
struct weight_row {
    static constexpr int K_BLOCK = FP4_SM90_K_BLOCK(Path::PATH), WORDS = Path::VECTOR / 8;
    const fp4_matrix &matrix;
    int64_t row, column;
    fp4_vector<Path::VECTOR> vectors[COLUMNS / K_BLOCK];
    uint32_t top = 0;

    FP4_DEVICE weight_row(const fp4_matrix &from, int64_t own_row, int64_t first_column)
        : matrix(from), row(own_row), column(first_column)
    {
#pragma unroll
        for (int i = 0; i < COLUMNS / K_BLOCK && !CONVERTED; i++)
            vectors[i].load(matrix, row, column + i * K_BLOCK);
        if (FORMAT == FP4_MXFP4 && row < matrix.rows)
            top = fp4_mxfp4_scale(fp4_from_bf16(matrix.row_amax[row]));
    }

    /* Puts its `i`-th k-block into half `half` of a share. */
    FP4_DEVICE void add_to(fp4_share<Path> &share, int half, int i, float tensor_scale) const
    {
        using quantized = fp4_quantized_vector<FORMAT, Path::VECTOR>;
        const quantized own = CONVERTED ? quantized(matrix, row, column + i * K_BLOCK)
                                        : quantized(vectors[i], tensor_scale);
        /* A stored scale cannot say zero, which some recipes give to a faint block. */
        const bool zero = CONVERTED && FORMAT == FP4_NVFP4 && own.scale == 0;
#pragma unroll
        for (int w = 0; w < WORDS; w++)
            share.words[half * WORDS + w] = zero ? 0 : Path::arrange(own.words[w]);
        share.scales |= Path::store_scale(FORMAT, own.scale, top) << 8 * half;
    }

    FP4_DEVICE float bias(const float *biases) const
    {
        return biases && row < matrix.rows ? biases[matrix.first_row + row] : 0;
    }
};

/* A row of the grid takes one group. It goes backwards, since the end of what the scan read is
 * still in L2. */
template <class Path, fp4_format FORMAT, bool CONVERTED>
__global__ __launch_bounds__(THREADS) void pack(const arguments args)
{
    using row = weight_row<Path, FORMAT, CONVERTED>;
    constexpr int K_BLOCKS = COLUMNS / row::K_BLOCK;
    const int g = int(gridDim.y - 1 - blockIdx.y), sides = args.sides, thread = int(threadIdx.x);
    const fp4_matrix first = fp4_matrix_at(&args.weights, g);
    const fp4_matrix second = fp4_matrix_at(&args.weights, g + (sides - 1) * int(gridDim.y));
    const float scales[2] = {first.scaling->tensor.decode, second.scaling->tensor.decode};
    const int n_blocks = fp4_sm90_n_blocks(first.rows, sides);
    const int across = fp4_sm90_padded_k_blocks(Path::PATH, first.k) / K_BLOCKS;
    uint8_t *units =
        args.out + (args.places ? args.places[g].weights
                                : g * fp4_sm90_group_bytes(Path::PATH, sides, first.rows, first.k));
    auto *parameters =
        reinterpret_cast<float4 *>(units + n_blocks * fp4_sm90_n_block_bytes(Path::PATH, first.k));
    for (int item = n_blocks * across - 1 - int(blockIdx.x); item >= 0; item -= int(gridDim.x)) {
        const int n_block = item / across, step = item % across;
        const int64_t own =
            (n_block * FP4_SM90_N_BLOCK >> (sides - 1)) + fp4_own_column(thread, sides);
        const int64_t column = step * COLUMNS + thread % 4 * Path::VECTOR;
        const row upper(first, own, column), lower(second, own + (sides == 1), column);
#pragma unroll
        for (int i = 0; i < K_BLOCKS; i++) {
            fp4_share<Path> share = {};
            upper.add_to(share, 0, i, scales[0]);
            lower.add_to(share, 1, i, scales[1]);
            share.store(units + (int64_t{item} * K_BLOCKS + i) * FP4_SM90_UNIT_BYTES(Path::PATH),
                        thread);
        }
        if (step == 0 && thread % 4 == 0)
            parameters[(n_block * THREADS + thread) / 4] =
                make_float4(Path::factor(FORMAT, scales[0], upper.top),
                            Path::factor(FORMAT, scales[1], lower.top), upper.bias(args.biases),
                            lower.bias(args.biases));
    }
}

template <class Path, fp4_format FORMAT>
auto packer_for(const fp4_operand &weights)
{
    return weights.converted ? pack<Path, FORMAT, true> : pack<Path, FORMAT, false>;
}

} // namespace

void fp4_sm90_pack_weights(fp4_sm90_path path, const fp4_call *call)
{
    const fp4_problem &problem = *call->problem;
    int64_t items = 0;
    for (const fp4_group *group = problem.groups; group < problem.groups + problem.group_count;
         group++)
        items = fp4_max(items, fp4_sm90_n_blocks(group->n, problem.sides) *
                                   fp4_ceil_div(fp4_max(group->k, 1), COLUMNS));
    const auto kernel = path == FP4_SM90_FP8 ? packer_for<fp4_path_e5m2, FP4_MXFP4>(problem.weights)
                        : path == FP4_SM90_FP16
                            ? packer_for<fp4_path_fp16, FP4_NVFP4>(problem.weights)
                        : problem.weights.format == FP4_MXFP4
                            ? packer_for<fp4_path_bf16, FP4_MXFP4>(problem.weights)
                            : packer_for<fp4_path_bf16, FP4_NVFP4>(problem.weights);
    const arguments args = {problem.weights, fp4_sm90_places(call), problem.biases, call->weights,
                            problem.sides};
    fp4_gpu_launch(call->queue, "packing the weights", kernel,
                   fp4_gpu_grid(call->queue->device, items, problem.group_count), THREADS, args);
}
