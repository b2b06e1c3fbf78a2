/* A named wrapper for each tcgen05 instruction. tests/model/sm100/ has a host twin of each, and
 * tests/emulated/ one for an H100. `sums`, `scales` and `tensor` are addresses in tensor memory,
 * which is 128 lanes by 512 columns of 32 bits; other uint32_t are in shared memory.
 *
 * PAIRED instructions work on two neighbouring blocks of a cluster, at the same addresses in each.
 * A kernel must use only one kind. */
#ifndef FP4_KERNELS_SM100_TCGEN05_H
#define FP4_KERNELS_SM100_TCGEN05_H

#include "kernels/blackwell/ptx.h"

#define FP4_TCGEN05(before, after, ...)                                                            \
    if constexpr (PAIRED)                                                                          \
        asm volatile(before ".cta_group::2" after : : __VA_ARGS__ : "memory");                     \
    else                                                                                           \
        asm volatile(before ".cta_group::1" after : : __VA_ARGS__ : "memory")

/* Chooses so many threads of the warp, to queue work for the tensor cores. */
constexpr int FP4_TENSOR_THREADS = 1;

FP4_DEVICE bool fp4_tensor_elect()
{
    return fp4_elect();
}

/* Leaves the address at `result`. A whole warp of each block calls it, once. */
template <bool PAIRED>
FP4_DEVICE void fp4_tensor_alloc(uint32_t result, uint32_t columns)
{
    FP4_TCGEN05("tcgen05.alloc", ".sync.aligned.shared::cta.b32 [%0], %1;", "r"(result),
                "r"(columns));
    FP4_TCGEN05("tcgen05.relinquish_alloc_permit", ".sync.aligned;");
}

template <bool PAIRED>
FP4_DEVICE void fp4_tensor_free(uint32_t tensor, uint32_t columns)
{
    FP4_TCGEN05("tcgen05.dealloc", ".sync.aligned.b32 %0, %1;", "r"(tensor), "r"(columns));
}

/* Barriers order tcgen05 instructions only with these fences on either side. */
FP4_DEVICE void fp4_tensor_fence_before_sync()
{
    asm volatile("tcgen05.fence::before_thread_sync;" : : : "memory");
}

FP4_DEVICE void fp4_tensor_fence_after_sync()
{
    asm volatile("tcgen05.fence::after_thread_sync;" : : : "memory");
}

/* Queues the copy of an atom to four columns, in each quarter of the lanes. Of a pair, the first
 * block calls this and the next two, for both. */
template <bool PAIRED>
FP4_DEVICE void fp4_tensor_copy_atom(uint32_t scales, uint64_t atom)
{
    FP4_TCGEN05("tcgen05.cp", ".32x128b.warpx4 [%0], %1;", "r"(scales), "l"(atom));
}

#define FP4_SCALED_MMA(kind)                                                                       \
    FP4_TCGEN05("{.reg .pred p; setp.ne.u32 p, %6, 0; tcgen05.mma",                                \
                kind " [%0], %1, %2, %3, [%4], [%5], p;}", "r"(sums), "l"(a), "l"(b),              \
                "r"(instruction), "r"(a_scales), "r"(b_scales), "r"(uint32_t(add)))

/* Queues sums[lane][column] = a[lane] . b[column] + (add ? sums[lane][column] : 0). Each block of a
 * pair has its own `a` and sums, half of `b`, and all of b's scales. */
template <bool PAIRED>
FP4_DEVICE void fp4_tensor_mma(fp4_format format, uint32_t sums, uint64_t a, uint64_t b,
                               uint32_t instruction, uint32_t a_scales, uint32_t b_scales, bool add)
{
    if (format == FP4_NVFP4) {
        FP4_SCALED_MMA(".kind::mxf4nvf4.block_scale.block16");
    } else {
        FP4_SCALED_MMA(".kind::mxf4.block_scale.block32");
    }
}

#undef FP4_SCALED_MMA
#undef FP4_TCGEN05

/* Arrives at the barrier once all that this thread has queued for the tensor cores is done. If
 * PAIRED, that is in each block of the cluster that has a bit. */
template <bool PAIRED>
FP4_DEVICE void fp4_tensor_commit(uint32_t bar, uint16_t blocks)
{
    if constexpr (PAIRED)
        asm volatile("tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster"
                     ".multicast::cluster.b64 [%0], %1;"
                     :
                     : "r"(bar), "h"(blocks)
                     : "memory");
    else
        asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
                     :
                     : "r"(bar)
                     : "memory");
}

/* Loads 32 lanes by 16 columns, as four of mma.sync's fragments. A whole warp calls it, and warp w
 * reaches only the lanes from 32 * (w % 4). */
FP4_DEVICE void fp4_tensor_load(uint32_t sums, float (&v)[2][2][4])
{
    __syncwarp();
    asm volatile("tcgen05.ld.sync.aligned.16x256b.x2.b32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%16];"
                 "tcgen05.ld.sync.aligned.16x256b.x2.b32 {%8, %9, %10, %11, %12, %13, %14, %15},"
                 "[%17]; tcgen05.wait::ld.sync.aligned;"
                 : "=f"(v[0][0][0]), "=f"(v[0][0][1]), "=f"(v[0][0][2]), "=f"(v[0][0][3]),
                   "=f"(v[0][1][0]), "=f"(v[0][1][1]), "=f"(v[0][1][2]), "=f"(v[0][1][3]),
                   "=f"(v[1][0][0]), "=f"(v[1][0][1]), "=f"(v[1][0][2]), "=f"(v[1][0][3]),
                   "=f"(v[1][1][0]), "=f"(v[1][1][1]), "=f"(v[1][1][2]), "=f"(v[1][1][3])
                 : "r"(sums), "r"(sums + (16 << 16))
                 : "memory");
}

#endif
