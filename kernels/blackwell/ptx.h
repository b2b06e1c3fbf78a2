/* A named wrapper for each instruction that all our Blackwell kernels use, beyond those of sm90.
 * An H100 has these too. tests/model/sm100/ has a host twin of each. Addresses of type uint32_t are
 * in shared memory. */
#ifndef FP4_KERNELS_BLACKWELL_PTX_H
#define FP4_KERNELS_BLACKWELL_PTX_H

#include "kernels/sm90/ptx.h"

/* How many clusters of that shape the device runs at once. */
template <class Kernel>
int fp4_resident_clusters(fp4_queue *queue, Kernel kernel, fp4_launch_shape shape)
{
    cudaLaunchAttribute size = {cudaLaunchAttributeClusterDimension};
    size.val.clusterDim = {shape.cluster, 1, 1};
    const cudaLaunchConfig_t config = {shape.grid, shape.threads, shape.shared_bytes, {}, &size, 1};
    int count = 0;
    fp4_gpu_check(queue, cudaOccupancyMaxActiveClusters(&count, kernel, &config),
                  "counting clusters");
    return count;
}

/* Blocks and warps */

FP4_DEVICE void fp4_block_sync()
{
    __syncwarp();
    __syncthreads();
}

FP4_DEVICE void fp4_cluster_sync()
{
    __syncwarp();
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" : : : "memory");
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

/* At the same barrier in that block of the cluster. */
FP4_DEVICE void fp4_mbar_arrive_in(int rank, uint32_t bar)
{
    asm volatile("{.reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [there];}"
                 :
                 : "r"(bar), "r"(rank)
                 : "memory");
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

/* sm_120 is fast only with this form, which names no cluster. */
FP4_DEVICE void fp4_copy_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar,
                               uint64_t policy)
{
    asm volatile("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %2, [%3], %4;"
                 :
                 : "r"(to), "l"(from), "r"(bytes), "r"(bar), "l"(policy)
                 : "memory");
}

/* To the same place, and the same barrier, in each block of the cluster that has a bit. */
FP4_DEVICE void fp4_multicast_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar,
                                    uint16_t blocks)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1], %2, [%3], %4;"
                 :
                 : "r"(to), "l"(from), "r"(bytes), "r"(bar), "h"(blocks)
                 : "memory");
}

/* Loads from shared memory */

FP4_DEVICE uint32_t fp4_shared_load4(uint32_t at)
{
    uint32_t v;
    asm volatile("ld.shared.u32 %0, [%1];" : "=r"(v) : "r"(at) : "memory");
    return v;
}

/* Four matrices of 8 rows by 16 bytes. Lane 8 i + r gives the place of row r of matrix i, and lane
 * 4 r + q gets word q of row r of each. */
FP4_DEVICE void fp4_load_matrices(uint32_t row, uint32_t (&words)[4])
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row)
                 : "memory");
}

#endif
