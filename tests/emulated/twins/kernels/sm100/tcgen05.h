/* On an H100 this takes the place of kernels/sm100/tcgen05.h. Tensor memory is in device memory,
 * and the whole warp that would queue an instruction carries it out at once. */
#ifndef FP4_KERNELS_SM100_TCGEN05_H
#define FP4_KERNELS_SM100_TCGEN05_H

#include "tests/emulated/rows.h"

constexpr int FP4_TENSOR_THREADS = FP4_WARP;

inline namespace emulated
{

#ifdef FP4_MODEL
constexpr int MOST_BLOCKS = fp4_model::MOST_BLOCKS; /* that run at once */
#else
constexpr int MOST_BLOCKS = 160;
#endif

/* So only one launch at a time can use it. */
static __device__ uint32_t tensor_memory[MOST_BLOCKS][512][128];

/* `peer` is 0 for this block, and 1 for the second of its pair. L1 is passed by. */
FP4_DEVICE volatile uint32_t &cell(int peer, uint32_t column, uint32_t lane)
{
    return tensor_memory[(blockIdx.x + peer) % MOST_BLOCKS][column][lane];
}

/* 16 bytes of a row of a matrix whose groups of 8 rows are as its descriptor says. */
FP4_DEVICE uint4 piece_of(int peer, uint64_t descriptor, int row, int piece)
{
    const bool swizzled = descriptor >> 61 == 2;
    const auto stride = uint32_t(descriptor >> 32 & 0x3FFF) << 4;
    uint32_t at = (uint32_t(descriptor & 0x3FFF) << 4) + row / 8 * stride +
                  row % 8 * (swizzled ? 128 : 16) + piece * 16;
    if (swizzled) at ^= (at >> 7 & 7) << 4;
    const uint8_t *own =
        fp4_shared_memory() + (at - (fp4_shared_address(fp4_shared_memory()) & 0x3FFFF));
    if (peer)
        own = static_cast<uint8_t *>(
            __cluster_map_shared_rank(own, __clusterRelativeBlockRank() + 1));
    return *reinterpret_cast<const uint4 *>(own);
}

FP4_DEVICE decoded_row row_of(fp4_format format, int peer, uint64_t descriptor, int row,
                              uint32_t scales)
{
    const uint4 x = piece_of(peer, descriptor, row, 0), y = piece_of(peer, descriptor, row, 1);
    return decode_row(format, {x.x, x.y, x.z, x.w, y.x, y.y, y.z, y.w}, scales);
}

FP4_DEVICE bool fp4_tensor_elect()
{
    return true;
}

template <bool PAIRED>
FP4_DEVICE void fp4_tensor_alloc(uint32_t result, uint32_t)
{
    uint8_t *to = fp4_shared_memory() + (result - fp4_shared_address(fp4_shared_memory()));
    if (threadIdx.x % FP4_WARP == 0) *reinterpret_cast<uint32_t *>(to) = 0;
}

template <bool PAIRED>
FP4_DEVICE void fp4_tensor_free(uint32_t, uint32_t)
{
}

FP4_DEVICE void fp4_tensor_fence_before_sync()
{
    __threadfence();
}

FP4_DEVICE void fp4_tensor_fence_after_sync()
{
    __threadfence();
}

/* Only the first quarter of the lanes gets it, which is where the product below reads. */
template <bool PAIRED>
FP4_DEVICE void fp4_tensor_copy_atom(uint32_t scales, uint64_t atom)
{
    const int lane = int(threadIdx.x % FP4_WARP);
    for (int peer = 0; peer <= int{PAIRED}; peer++) {
        const uint4 row = piece_of(peer, atom, lane, 0);
        const uint32_t words[] = {row.x, row.y, row.z, row.w};
        for (int i = 0; i < 4; i++) cell(peer, scales + i, lane) = words[i];
    }
    fp4_warp_sync();
}

/* A lane takes every 32nd row. */
template <bool PAIRED>
__device__ __noinline__ void fp4_tensor_mma(fp4_format format, uint32_t sums, uint64_t a,
                                            uint64_t b, uint32_t instruction, uint32_t a_scales,
                                            uint32_t b_scales, bool add)
{
    const int lane = int(threadIdx.x % FP4_WARP), width = int(instruction >> 17 & 63) * 8;
    const int own = PAIRED ? width / 2 : width;
    const uint32_t a_shift = (instruction >> 29 & 3) * 8, b_shift = (instruction >> 4 & 3) * 8;
    for (int peer = 0; peer <= int{PAIRED}; peer++) {
        decoded_row rows[4];
        for (int i = 0; i < 4; i++)
            rows[i] =
                row_of(format, peer, a, 32 * i + lane, cell(peer, a_scales + i, lane) >> a_shift);
        for (int n = 0; n < width; n++) {
            const decoded_row column = row_of(format, n / own, b, n % own,
                                              cell(peer, b_scales + n / 32, n % 32) >> b_shift);
            for (int i = 0; i < 4; i++) {
                volatile uint32_t &sum = cell(peer, sums + n, 32 * i + lane);
                sum = fp4_bits(add_product(add ? fp4_float(sum) : 0, rows[i], column));
            }
        }
    }
    fp4_warp_sync();
}

template <bool PAIRED>
FP4_DEVICE void fp4_tensor_commit(uint32_t bar, uint16_t blocks)
{
    const int lane = int(threadIdx.x % FP4_WARP);
    __threadfence();
    fp4_fence_async_proxy();
    fp4_warp_sync();
    if (PAIRED && blocks >> lane & 1) fp4_mbar_arrive_in(lane, bar);
    if (!PAIRED && lane == 0) fp4_mbar_arrive(bar);
}

FP4_DEVICE void fp4_tensor_load(uint32_t sums, float (&v)[2][2][4])
{
    const uint32_t lane = threadIdx.x % FP4_WARP;
    for (uint32_t i = 0; i < 16; i++)
        v[i / 8][i / 4 % 2][i % 4] =
            fp4_float(cell(0, (sums & 0xFFFF) + i / 4 % 2 * 8 + lane % 4 * 2 + i % 2,
                           (sums >> 16) + i / 8 * 16 + i / 2 % 2 * 8 + lane / 4));
}

} // namespace emulated

#endif
