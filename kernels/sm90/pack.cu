/* Quantizers that write the sm90 layouts (layout.h) straight from bf16. Four neighbouring threads
 * read one slab of one row. */
#include "kernels/sm90/launch.h"
#include "kernels/sm90/plan.h"
#include "kernels/sm90/stored.h"

namespace
{

constexpr int THREADS = FP4_SM90_CONSUMERS;

template <class Route>
FP4_DEVICE float row_amax(const fp4_matrix &matrix, int64_t row)
{
    const bool needed = Route::ROUTE == FP4_SM90_E4M3 && row < matrix.rows;
    return needed ? fp4_from_bf16(matrix.row_amax[row]) : 0;
}

/* Stores one thread's share of a unit, where the thread of the same number will read it. */
template <class Route>
FP4_DEVICE void store_share(uint8_t *unit, const fp4_stored_piece<Route> &upper,
                            const fp4_stored_piece<Route> &lower)
{
    uint4 *codes = reinterpret_cast<uint4 *>(unit) + threadIdx.x;
    const uint32_t *a = upper.words, *b = lower.words;
    if constexpr (Route::PIECE == 16) {
        codes[0] = make_uint4(a[0], a[1], b[0], b[1]);
    } else {
        codes[0] = make_uint4(a[0], a[1], a[2], a[3]);
        codes[THREADS] = make_uint4(b[0], b[1], b[2], b[3]);
    }
    auto *scales = reinterpret_cast<uint16_t *>(unit + FP4_SM90_CODE_BYTES(Route::ROUTE));
    scales[threadIdx.x] = uint16_t(upper.scale | lower.scale << 8);
}

/* A row of the grid takes one group, and a block 128 of K of one strip at a time. It goes
 * backwards, since the end of what the scan read is still in L2. */
template <class Route, bool CONVERTED>
__global__ __launch_bounds__(THREADS) void pack_weights(const fp4_sm90_group *groups,
                                                        const fp4_matrix *matrices, int sides,
                                                        uint8_t *out)
{
    constexpr int SLAB_K = FP4_SM90_SLAB_K(Route::ROUTE), SLABS = 128 / SLAB_K;
    const int index = gridDim.y - 1 - blockIdx.y;
    const fp4_sm90_group group = groups[index];
    const int strip_row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4; /* and 8 further down */
    const int panel_row = strip_row % FP4_SM90_PANEL, side = sides == 2 ? panel_row / 32 : 0;
    const fp4_matrix matrix = matrices[side * gridDim.y + index];
    const int across = group.padded_slabs / SLABS;
    for (int item = group.strips * across - 1 - blockIdx.x; item >= 0; item -= gridDim.x) {
        const int strip = item / across, slab = item % across * SLABS;
        const int64_t panel = 2 * int64_t{strip} + strip_row / FP4_SM90_PANEL;
        const int64_t column = int64_t{slab} * SLAB_K + threadIdx.x % 4 * Route::PIECE;
        fp4_vector<Route::PIECE> pieces[SLABS][2];
        int64_t rows[2];
        float amax[2];
#pragma unroll
        for (int r = 0; r < 2; r++) {
            rows[r] = panel * (FP4_SM90_PANEL / sides) + fp4_panel_column(sides, panel_row + 8 * r);
#pragma unroll
            for (int s = 0; s < SLABS && !CONVERTED; s++)
                pieces[s][r].load(matrix, rows[r], column + s * SLAB_K);
            amax[r] = row_amax<Route>(matrix, rows[r]);
        }
        const float tensor_scale =
            CONVERTED ? matrix.factor : fp4_tensor_scale(Route::FORMAT, fp4_matrix_amax(matrix));
        const auto stored = [&](int s, int r) -> fp4_stored_piece<Route> {
            if (CONVERTED) return {{matrix, rows[r], column + s * SLAB_K}, amax[r]};
            return {pieces[s][r], tensor_scale, amax[r]};
        };
        const int64_t unit = int64_t{strip} * group.padded_slabs + slab;
#pragma unroll
        for (int s = 0; s < SLABS; s++)
            store_share<Route>(out + group.weights + (unit + s) * FP4_SM90_UNIT_BYTES(Route::ROUTE),
                               stored(s, 0), stored(s, 1));
        if (slab != 0 || threadIdx.x % 4 != 0) continue;
        float *factors = reinterpret_cast<float *>(out + group.row_factors) +
                         int64_t{strip} * FP4_SM90_STRIP + strip_row;
        factors[0] = Route::factor(tensor_scale, amax[0]);
        factors[8] = Route::factor(tensor_scale, amax[1]);
    }
}

/* The largest magnitude in the row of which the block's threads hold the first pieces. */
template <class Route>
FP4_DEVICE float find_row_amax(const fp4_matrix &matrix, int64_t row,
                               fp4_vector<Route::PIECE> piece)
{
    __shared__ uint32_t warps[THREADS / 32];
    const int64_t stride = blockDim.x * Route::PIECE;
    uint32_t amax = piece.template block_amax<Route::PIECE>();
    for (int64_t column = stride + threadIdx.x * Route::PIECE; column < matrix.k;
         column += stride) {
        piece.load(matrix, row, column);
        amax = max(amax, piece.template block_amax<Route::PIECE>());
    }
    amax = __reduce_max_sync(~0U, amax);
    if (blockDim.x == 32) return fp4_from_bf16(amax);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = amax;
    __syncthreads();
    amax = threadIdx.x % 32 < blockDim.x / 32 ? warps[threadIdx.x % 32] : 0;
    return fp4_from_bf16(__reduce_max_sync(~0U, amax));
}

/* A block takes one token, the last first. MXFP4 needs nothing from the scan. */
template <class Route>
__global__ __launch_bounds__(THREADS) void pack_tokens(const fp4_sm90_token *tokens,
                                                       const fp4_matrix *matrices, uint8_t *out)
{
    fp4_pdl_trigger();
    const fp4_sm90_token token = tokens[gridDim.x - 1 - blockIdx.x];
    const fp4_matrix matrix = matrices[token.input];
    const int quarter = threadIdx.x % 4, swizzle = token.slab_row % 8;
    fp4_pdl_wait();
    fp4_vector<Route::PIECE> piece;
    piece.load(matrix, token.row, threadIdx.x * Route::PIECE);
    float tensor_scale = 1, amax = 0;
    if (Route::FORMAT == FP4_NVFP4)
        tensor_scale = fp4_tensor_scale(FP4_NVFP4, fp4_matrix_amax(matrix));
    if (Route::ROUTE == FP4_SM90_E4M3) amax = find_row_amax<Route>(matrix, token.row, piece);
    if (threadIdx.x == 0)
        *reinterpret_cast<float *>(out + token.factor) = Route::factor(tensor_scale, amax);

    for (int64_t slab = threadIdx.x / 4; slab / 8 * 8 < token.slabs; slab += blockDim.x / 4) {
        const fp4_token_piece<Route> decoded(piece, tensor_scale, amax);
        piece.load(matrix, token.row, ((slab + blockDim.x / 4) * 4 + quarter) * Route::PIECE);
        const int64_t slab_row = token.slab_row + slab * token.slab_stride;
        fp4_write_token(decoded, slab < token.slabs, out + slab_row * FP4_SM90_SLAB_BYTES, swizzle);
    }
}

/* Likewise, from a converted matrix. */
template <class Route>
__global__ __launch_bounds__(THREADS) void repack_tokens(const fp4_sm90_token *tokens,
                                                         const fp4_matrix *matrices, uint8_t *out)
{
    fp4_pdl_trigger();
    const fp4_sm90_token token = tokens[gridDim.x - 1 - blockIdx.x];
    const fp4_matrix matrix = matrices[token.input];
    fp4_pdl_wait();
    const float amax = row_amax<Route>(matrix, token.row);
    if (threadIdx.x == 0)
        *reinterpret_cast<float *>(out + token.factor) = Route::factor(matrix.factor, amax);
    for (int64_t slab = threadIdx.x / 4; slab / 8 * 8 < token.slabs; slab += blockDim.x / 4) {
        const fp4_stored_piece<Route> stored(
            {matrix, token.row, (slab * 4 + threadIdx.x % 4) * Route::PIECE}, amax);
        const int64_t slab_row = token.slab_row + slab * token.slab_stride;
        fp4_write_token(fp4_token_piece<Route>(stored), slab < token.slabs,
                        out + slab_row * FP4_SM90_SLAB_BYTES, token.slab_row % 8);
    }
}

template <class Route>
auto weight_packer(const fp4_problem *problem)
{
    return fp4_is_converted(&problem->weights) ? pack_weights<Route, true>
                                               : pack_weights<Route, false>;
}

template <class Route>
auto token_packer(const fp4_problem *problem)
{
    return fp4_is_converted(&problem->inputs) ? repack_tokens<Route> : pack_tokens<Route>;
}

} // namespace

template <class Route>
void fp4_sm90_packers<Route>::preload(const fp4_device *device, const fp4_problem *problem)
{
    fp4_gpu_preload(device, weight_packer<Route>(problem));
    fp4_gpu_preload(device, token_packer<Route>(problem));
}

template <class Route>
void fp4_sm90_packers<Route>::weights(const fp4_call *call)
{
    if (call->problem->group_count == 0) return;
    const auto *groups = static_cast<const fp4_sm90_group *>(call->plan.table);
    int64_t units = 0;
    for (int g = 0; g < call->problem->group_count; g++)
        units = fp4_max(units, int64_t{groups[g].strips} * groups[g].padded_slabs);
    const dim3 grid = fp4_gpu_grid(call->device, units * FP4_SM90_SLAB_K(Route::ROUTE) / 128,
                                   call->problem->group_count);
    weight_packer<Route>(call->problem)<<<grid, THREADS, 0, fp4_gpu_of(call->device).stream>>>(
        reinterpret_cast<const fp4_sm90_group *>(call->table), call->problem->weights.on_device,
        call->problem->sides, call->weights);
    fp4_gpu_launched(call->device, "quantizing the weights");
}

template <class Route>
void fp4_sm90_packers<Route>::tokens(const fp4_call *call)
{
    const auto &schedule = *static_cast<const fp4_sm90_schedule *>(call->plan.state);
    if (schedule.token_count == 0 || schedule.loop == FP4_SM90_FUSED) return;
    const auto threads =
        unsigned(fp4_min(fp4_round_up(4 * int64_t{schedule.most_slabs}, 32), THREADS));
    /* Blocks start while the previous product runs, and a few would all crowd onto the
     * multiprocessors that it leaves idle. Shared memory that they never use keeps them apart. */
    constexpr unsigned MOST_TOGETHER = 4, SPACER_BYTES = 45000;
    const bool few = schedule.token_count <= int(MOST_TOGETHER) * call->device->processors;
    fp4_sm90_launch(call->device, "quantizing the input",
                    {dim3(schedule.token_count), threads, few ? SPACER_BYTES : 0},
                    token_packer<Route>(call->problem),
                    reinterpret_cast<const fp4_sm90_token *>(call->table + schedule.tokens),
                    call->problem->inputs.on_device, call->scratch);
}

template struct fp4_sm90_packers<fp4_route_f16>;
template struct fp4_sm90_packers<fp4_route_e4m3>;
template struct fp4_sm90_packers<fp4_route_bf16>;
