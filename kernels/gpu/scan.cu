/* The blocks of this kernel either route one group each, or scan their share of a
 * matrix's rows. Each of the latter leaves a part of the matrix's range, in place of an atomic on a
 * word that another launch would have to zero first. */
#include "kernels/gpu/router.h"
#include "kernels/gpu/span.h"

namespace
{

constexpr int SCAN_THREADS = 512, MOST_THREADS = FP4_MOST_WARPS * FP4_WARP;
constexpr int COUNT = 16, IN_FLIGHT = 4; /* a thread's values in one load, and its loads */

enum class source { plain, rotated, converted };

/* Of a row that `lanes` threads share. */
template <source SOURCE>
FP4_DEVICE fp4_extremes scan_own_share(const fp4_matrix &matrix, int64_t row, int hadamard,
                                       int lanes)
{
    const int lane = int(threadIdx.x) & (lanes - 1);
    fp4_extremes found;
    if (SOURCE == source::converted) {
#pragma unroll 8
        for (int64_t b = lane; b < fp4_row_blocks(matrix.format, matrix.k); b += lanes)
            found.add(fp4_stand_in_amax(&matrix, row, b));
    } else if (SOURCE == source::rotated) {
        for (int64_t first = 0; first < matrix.k; first += lanes * FP4_SPAN) {
            const fp4_span_vector span = fp4_load_span(matrix, row, first + lane * FP4_SPAN, 0);
            const uint32_t before = span.block_amax<FP4_SPAN>(); /* a rotation makes Inf finite */
            const uint32_t after = fp4_rotated(span, hadamard).block_amax<FP4_SPAN>();
            found.add(before >= FP4_BF16_INF ? before : after);
        }
    } else {
        for (int64_t first = 0; first < matrix.k; first += IN_FLIGHT * lanes * COUNT) {
            fp4_vector<COUNT> vectors[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                vectors[i].load(matrix, row, first + (i * lanes + lane) * COUNT);
#pragma unroll
            for (const auto &vector : vectors) found.add(vector.block_amax<FP4_MXFP4_BLOCK>());
        }
    }
    return found;
}

FP4_DEVICE fp4_range over_warp(fp4_range own)
{
    return {fp4_bf16(fp4_warp_max(own.amax)), uint8_t(fp4_warp_max(own.spread)),
            uint8_t(fp4_warp_max(own.not_finite))};
}

FP4_DEVICE void store_partial(fp4_range own, fp4_range *out)
{
    __shared__ fp4_range all[FP4_MOST_WARPS];
    if (threadIdx.x % FP4_WARP == 0) all[threadIdx.x / FP4_WARP] = own;
    __syncthreads();
    if (threadIdx.x >= FP4_WARP) return;
    if (threadIdx.x < blockDim.x / FP4_WARP) own = all[threadIdx.x];
    own = over_warp(own);
    if (threadIdx.x == 0) *out = own;
}

template <source SOURCE>
FP4_DEVICE void scan(const fp4_operand &operand, int hadamard, unsigned row_warps, unsigned block)
{
    const fp4_matrix matrix = fp4_matrix_at(&operand, int(block / operand.partial_count));
    const int lanes = int(row_warps) * FP4_WARP, together = int(blockDim.x) / lanes;
    fp4_range all = {};
    for (int64_t first = int64_t{block % operand.partial_count} * together; first < matrix.rows;
         first += int64_t{operand.partial_count} * together) {
        const int64_t row = first + threadIdx.x / lanes;
        fp4_extremes own;
        if (row < matrix.rows) own = scan_own_share<SOURCE>(matrix, row, hadamard, lanes);
        const fp4_range range = fp4_extremes_of_row(own, row_warps).range();
        if (row < matrix.rows && threadIdx.x % lanes == 0)
            matrix.row_amax[row] = range.not_finite ? fp4_bf16{FP4_BF16_INF} : range.amax;
        all = fp4_range_union(all, range);
    }
    store_partial(all, operand.partials + block);
}

template <source SOURCE>
__global__ __launch_bounds__(MOST_THREADS) void route_and_scan(const fp4_router router,
                                                               const fp4_operand operand,
                                                               int hadamard, unsigned row_warps)
{
    fp4_pdl_wait();
    fp4_pdl_trigger();
    if (int(blockIdx.x) < fp4_router_blocks(router))
        fp4_route(router, int(blockIdx.x));
    else
        scan<SOURCE>(operand, hadamard, row_warps, blockIdx.x - fp4_router_blocks(router));
}

/* A warp takes one matrix. */
__global__ __launch_bounds__(FP4_WARP) void reduce_scan(const fp4_operand operand, bool sets,
                                                        uint32_t *flags, uint32_t wanted)
{
    fp4_pdl_wait();
    const fp4_range *partials = operand.partials + blockIdx.x * operand.partial_count;
    fp4_range range = {};
    if (!operand.partials) range.amax = fp4_to_bf16(operand.scalings[blockIdx.x].amax);
    for (int i = int(threadIdx.x); i < operand.partial_count; i += FP4_WARP)
        range = fp4_range_union(range, partials[i]);
    range = over_warp(range);
    if (threadIdx.x != 0) return;
    if (sets)
        operand.scalings[blockIdx.x] = fp4_scaling_of(operand.rule, fp4_from_bf16(range.amax));
    fp4_raise(flags, fp4_range_flags(range) & wanted);
}

/* One, unless there are too few rows to keep all warps busy and each is long enough to share. */
unsigned warps_for_a_row(int64_t rows, int64_t k)
{
    unsigned warps = 1;
    while (2 * warps * rows * FP4_WARP <= SCAN_THREADS && warps * FP4_WARP * COUNT * IN_FLIGHT < k)
        warps *= 2;
    return warps;
}

} // namespace

void fp4_gpu_preload_scans(fp4_queue *queue)
{
    fp4_gpu_preload(queue, route_and_scan<source::plain>);
    fp4_gpu_preload(queue, route_and_scan<source::rotated>);
    fp4_gpu_preload(queue, reduce_scan);
}

void fp4_gpu_route_and_scan(fp4_queue *queue, const fp4_router *router, const fp4_operand *operand,
                            int hadamard)
{
    constexpr int SLOTS_FOR_A_THREAD = 16, LEAST_THREADS = 128;
    const fp4_router routed = router ? *router : fp4_router{};
    const fp4_operand scanned = operand ? *operand : fp4_operand{};
    const int64_t rows =
        fp4_max(fp4_ceil_div(scanned.most_rows, fp4_max(scanned.partial_count, 1)), 1);
    const unsigned row_warps = warps_for_a_row(rows, scanned.first.k);
    /* No more than have work, which leaves room for the next kernel to start. */
    unsigned threads = LEAST_THREADS;
    while (threads < SCAN_THREADS && threads < rows * row_warps * FP4_WARP) threads *= 2;
    while (threads < MOST_THREADS && threads * SLOTS_FOR_A_THREAD < fp4_slot_count(&routed.rows))
        threads *= 2;
    const auto blocks = unsigned(fp4_router_blocks(routed) + scanned.count * scanned.partial_count);
    const auto kernel = fp4_has_codes(&scanned) ? route_and_scan<source::converted>
                        : hadamard              ? route_and_scan<source::rotated>
                                                : route_and_scan<source::plain>;
    fp4_gpu_launch_pdl(queue, "routing and scanning", kernel, {blocks, threads}, routed, scanned,
                       hadamard, row_warps);
}

void fp4_gpu_reduce_scan(fp4_queue *queue, const fp4_operand *operand, bool sets, uint32_t *flags,
                         uint32_t wanted)
{
    fp4_gpu_launch_pdl(queue, "finding tensor scales", reduce_scan,
                       {unsigned(operand->count), FP4_WARP}, *operand, sets, flags, wanted);
}
