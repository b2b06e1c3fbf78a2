/* A named wrapper for each instruction that the sm100 kernels use, beyond those that sm90 has too.
 * tests/model/sm100/ has a host twin of each. Addresses of type uint32_t are in shared memory, but
 * for those named `sums`, `scales` or `tensor`, which are in tensor memory. */
#ifndef FP4_KERNELS_SM100_PTX_H
#define FP4_KERNELS_SM100_PTX_H

#include <cuda.h>

#include "kernels/sm90/ptx.h"

/* Blocks and warps */

FP4_DEVICE uint32_t fp4_shared_start()
{
    extern __shared__ uint8_t fp4_dynamic_shared[];
    return uint32_t(__cvta_generic_to_shared(fp4_dynamic_shared));
}

FP4_DEVICE uint32_t fp4_shared_load4(uint32_t at)
{
    uint32_t v;
    asm volatile("ld.shared.u32 %0, [%1];" : "=r"(v) : "r"(at) : "memory");
    return v;
}

FP4_DEVICE void fp4_block_sync()
{
    __syncwarp();
    __syncthreads();
}

/* True in one thread of the warp. All must call it. */
FP4_DEVICE bool fp4_elect()
{
    uint32_t chosen;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}"
                 : "=r"(chosen));
    return chosen;
}

/* Barriers in shared memory */

FP4_DEVICE void fp4_mbar_arrive(uint32_t bar)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(bar) : "memory");
}

/* Whether the phase of that parity is over. It may sleep a little first. */
FP4_DEVICE bool fp4_mbar_try(uint32_t bar, uint32_t parity)
{
    uint32_t done;
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                 "selp.u32 %0, 1, 0, p;}"
                 : "=r"(done)
                 : "r"(bar), "r"(parity)
                 : "memory");
    return done;
}

FP4_DEVICE uint64_t fp4_nanoseconds()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* Waits for the phase of that parity, and ends the kernel with a fault if it never comes. The
 * clock is slow to read, so only a long wait looks at it. */
FP4_DEVICE void fp4_mbar_await(uint32_t bar, uint32_t parity)
{
    constexpr uint64_t PATIENCE_NS = 20'000'000'000;
    constexpr uint32_t TRIES_PER_LOOK = 64;
    uint64_t since = 0;
#pragma unroll 1
    for (uint32_t tries = 1; !fp4_mbar_try(bar, parity); tries++) {
        if (tries % TRIES_PER_LOOK) continue;
        const uint64_t now = fp4_nanoseconds();
        if (since == 0) since = now;
        if (now > since + PATIENCE_NS) __trap();
    }
}

/* Copies to shared memory */

using fp4_tensor_map = CUtensorMap;

/* A hint for L2: whether what a copy reads will be wanted again. */
FP4_DEVICE uint64_t fp4_cache_policy(bool wanted_again)
{
    uint64_t policy;
    if (wanted_again)
        asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
    else
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

FP4_DEVICE void fp4_prefetch_map(const fp4_tensor_map *map)
{
    asm volatile("prefetch.tensormap [%0];" : : "l"(map) : "memory");
}

/* Copies the map's box whose corner is at byte `x` of row `y`. */
FP4_DEVICE void fp4_copy_box(uint32_t to, const fp4_tensor_map *map, int x, int y, uint32_t bar,
                             uint64_t policy)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;"
                 :
                 : "r"(to), "l"(map), "r"(x), "r"(y), "r"(bar), "l"(policy)
                 : "memory");
}

FP4_DEVICE void fp4_copy_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar,
                               uint64_t policy)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".L2::cache_hint [%0], [%1], %2, [%3], %4;"
                 :
                 : "r"(to), "l"(from), "r"(bytes), "r"(bar), "l"(policy)
                 : "memory");
}

/* Tensor memory: 128 lanes by 512 columns of 32 bits */

/* Leaves the address at `result`. A whole warp calls it, once for the block. */
FP4_DEVICE void fp4_tensor_alloc(uint32_t result, uint32_t columns)
{
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;"
                 "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"
                 :
                 : "r"(result), "r"(columns)
                 : "memory");
}

FP4_DEVICE void fp4_tensor_free(uint32_t tensor, uint32_t columns)
{
    asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;"
                 :
                 : "r"(tensor), "r"(columns)
                 : "memory");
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

/* Queues the copy of an atom to four columns, in each quarter of the lanes. */
FP4_DEVICE void fp4_tensor_copy_atom(uint32_t scales, uint64_t atom)
{
    asm volatile("tcgen05.cp.cta_group::1.32x128b.warpx4 [%0], %1;"
                 :
                 : "r"(scales), "l"(atom)
                 : "memory");
}

#define FP4_SCALED_MMA(kind)                                                                       \
    asm volatile("{.reg .pred p; setp.ne.u32 p, %6, 0;"                                            \
                 "tcgen05.mma.cta_group::1." kind " [%0], %1, %2, %3, [%4], [%5], p;}"             \
                 :                                                                                 \
                 : "r"(sums), "l"(a), "l"(b), "r"(instruction), "r"(a_scales), "r"(b_scales),      \
                   "r"(uint32_t(add))                                                              \
                 : "memory")

/* Queues sums[lane][column] = a[lane] . b[column] + (add ? sums[lane][column] : 0). */
FP4_DEVICE void fp4_tensor_mma(fp4_format format, uint32_t sums, uint64_t a, uint64_t b,
                               uint32_t instruction, uint32_t a_scales, uint32_t b_scales, bool add)
{
    if (format == FP4_NVFP4)
        FP4_SCALED_MMA("kind::mxf4nvf4.block_scale.block16");
    else
        FP4_SCALED_MMA("kind::mxf4.block_scale.block32");
}

#undef FP4_SCALED_MMA

/* Arrives at the barrier once all that this thread has queued for the tensor cores is done. */
FP4_DEVICE void fp4_tensor_commit(uint32_t bar)
{
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
                 :
                 : "r"(bar)
                 : "memory");
}

/* Gives each thread 16 columns of one lane. A whole warp calls it, and warp w reaches only the 32
 * lanes from 32 * (w % 4). */
FP4_DEVICE void fp4_tensor_load16(uint32_t sums, float *v)
{
    __syncwarp();
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x16.b32 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9,"
                 "%10, %11, %12, %13, %14, %15}, [%16]; tcgen05.wait::ld.sync.aligned;"
                 : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3]), "=f"(v[4]), "=f"(v[5]),
                   "=f"(v[6]), "=f"(v[7]), "=f"(v[8]), "=f"(v[9]), "=f"(v[10]), "=f"(v[11]),
                   "=f"(v[12]), "=f"(v[13]), "=f"(v[14]), "=f"(v[15])
                 : "r"(sums)
                 : "memory");
}

/* Arithmetic */

/* Eight E2M1 codes, the first in the lowest nibble: to nearest even, at most 6, with every sign. */
FP4_DEVICE uint32_t fp4_to_e2m1x8(const float *y)
{
    uint32_t word;
    asm("{.reg .b8 b<4>;"
        "cvt.rn.satfinite.e2m1x2.f32 b0, %2, %1; cvt.rn.satfinite.e2m1x2.f32 b1, %4, %3;"
        "cvt.rn.satfinite.e2m1x2.f32 b2, %6, %5; cvt.rn.satfinite.e2m1x2.f32 b3, %8, %7;"
        "mov.b32 %0, {b0, b1, b2, b3};}"
        : "=r"(word)
        : "f"(y[0]), "f"(y[1]), "f"(y[2]), "f"(y[3]), "f"(y[4]), "f"(y[5]), "f"(y[6]), "f"(y[7]));
    return word;
}

#endif
