/* A named wrapper for each instruction that the sm90 kernels use. Addresses of type uint32_t are
 * in shared memory. */
#ifndef FP4_KERNELS_SM90_PTX_H
#define FP4_KERNELS_SM90_PTX_H

#include "kernels/gpu/runtime.h"

/* Tells the compiler that a value is the same across the warp. That keeps wgmma's descriptors in
 * uniform registers, and their arithmetic off the pipe that decoding fills. */
FP4_DEVICE int fp4_uniform(int value)
{
    return __shfl_sync(~0U, value, 0);
}

/* Barriers in shared memory */

FP4_DEVICE void fp4_mbar_init(uint32_t bar, uint32_t arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" : : "r"(bar), "r"(arrivals) : "memory");
}

/* Makes new barriers visible to the copy engine and to the cluster. */
FP4_DEVICE void fp4_mbar_publish()
{
    asm volatile("fence.mbarrier_init.release.cluster;" : : : "memory");
    asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
}

FP4_DEVICE void fp4_mbar_wait(uint32_t bar, uint32_t parity)
{
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                 "@!done bra again;}"
                 :
                 : "r"(bar), "r"(parity)
                 : "memory");
}

/* Arrives, and makes the phase wait for that many bytes of copies too. */
FP4_DEVICE void fp4_mbar_expect(uint32_t bar, uint32_t bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(bar), "r"(bytes)
                 : "memory");
}

/* Arrives at a barrier of any block of the cluster, in the threads that are `chosen`. */
FP4_DEVICE void fp4_mbar_arrive_if(bool chosen, uint32_t cluster_bar)
{
    asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0;"
                 "@p mbarrier.arrive.shared::cluster.b64 _, [%0];}"
                 :
                 : "r"(cluster_bar), "r"(uint32_t(chosen))
                 : "memory");
}

/* Copies */

FP4_DEVICE void fp4_bulk_copy(uint32_t to, const void *from, uint32_t bytes, uint32_t bar)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];"
                 :
                 : "r"(to), "l"(from), "r"(bytes), "r"(bar)
                 : "memory");
}

/* One read of L2 fills the same place, and signals the same barrier, in both blocks of a pair. */
FP4_DEVICE void fp4_bulk_copy_to_pair(uint32_t to, const void *from, uint32_t bytes, uint32_t bar)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1], %2, [%3], %4;"
                 :
                 : "r"(to), "l"(from), "r"(bytes), "r"(bar), "h"(uint16_t{3})
                 : "memory");
}

FP4_DEVICE void fp4_prefetch(const void *global)
{
    asm volatile("prefetch.global.L1 [%0];" : : "l"(global));
}

FP4_DEVICE void fp4_copy_async16(void *shared, const void *global)
{
    const auto to = uint32_t(__cvta_generic_to_shared(shared));
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(to), "l"(global) : "memory");
}

FP4_DEVICE void fp4_await_async_copies()
{
    asm volatile("cp.async.wait_all;" : : : "memory");
}

/* Makes this thread's stores to shared memory visible to wgmma. */
FP4_DEVICE void fp4_publish_to_wgmma()
{
    asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
}

FP4_DEVICE uint4 fp4_shared_load16(uint32_t at)
{
    uint4 v;
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(at));
    return v;
}

FP4_DEVICE uint32_t fp4_shared_load2(uint32_t at)
{
    uint32_t v;
    asm volatile("ld.shared.u16 %0, [%1];" : "=r"(v) : "r"(at));
    return v;
}

/* Clusters, grids and warpgroups */

/* The address by which this block reaches `own` in block `rank` of its cluster. */
FP4_DEVICE uint32_t fp4_cluster_address(uint32_t own, uint32_t rank)
{
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(own), "r"(rank));
    return address;
}

FP4_DEVICE void fp4_cluster_arrive()
{
    asm volatile("barrier.cluster.arrive.relaxed;" : : : "memory");
}

FP4_DEVICE void fp4_cluster_wait()
{
    asm volatile("barrier.cluster.wait;" : : : "memory");
}

/* Lets the stream's next kernel start as multiprocessors come free. */
FP4_DEVICE void fp4_pdl_trigger()
{
    asm volatile("griddepcontrol.launch_dependents;");
}

/* Until this returns, the stream's previous kernel may still be running. */
FP4_DEVICE void fp4_pdl_wait()
{
    asm volatile("griddepcontrol.wait;" : : : "memory");
}

FP4_DEVICE void fp4_warpgroup_sync(int warpgroup)
{
    asm volatile("bar.sync %0, 128;" : : "r"(warpgroup + 1) : "memory");
}

FP4_DEVICE void fp4_consumers_sync()
{
    asm volatile("bar.sync 3, 256;" : : : "memory");
}

/* Synchronizes the warpgroup, and tells whether any of its threads said yes. */
FP4_DEVICE bool fp4_warpgroup_any(int warpgroup, bool yes)
{
    uint32_t any;
    asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; bar.red.or.pred p, %1, 128, p;"
                 "selp.u32 %0, 1, 0, p;}"
                 : "=r"(any)
                 : "r"(warpgroup + 1), "r"(uint32_t(yes))
                 : "memory");
    return fp4_uniform(int(any));
}

template <int COUNT>
FP4_DEVICE void fp4_give_up_registers()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(COUNT));
}

template <int COUNT>
FP4_DEVICE void fp4_take_registers()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(COUNT));
}

/* threadIdx.x, read anew, so that nothing derived from it stays in a register across a loop. */
FP4_DEVICE int fp4_fresh_thread_index()
{
    int index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
}

/* Counters in global memory */

FP4_DEVICE uint32_t fp4_counter_read(const uint32_t *counter)
{
    uint32_t value;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
    return value;
}

/* Adds one, after all earlier writes that this thread has seen. Gives the count before. */
FP4_DEVICE uint32_t fp4_counter_raise(uint32_t *counter)
{
    uint32_t value;
    asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;"
                 : "=r"(value)
                 : "l"(counter)
                 : "memory");
    return value;
}

/* Arithmetic */

FP4_DEVICE uint32_t fp4_mul_f16x2(uint32_t a, uint32_t b)
{
    uint32_t v;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(v) : "r"(a), "r"(b));
    return v;
}

FP4_DEVICE uint32_t fp4_mul_bf16x2(uint32_t a, uint32_t b)
{
    uint32_t v;
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(v) : "r"(a), "r"(b));
    return v;
}

FP4_DEVICE uint32_t fp4_fma_bf16x2(uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t v;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(v) : "r"(a), "r"(b), "r"(c));
    return v;
}

/* Four lookups in the 8-byte table high:low, one for each of the low four nibbles of `select`. */
FP4_DEVICE uint32_t fp4_lookup4(uint32_t low, uint32_t high, uint32_t select)
{
    uint32_t v;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(v) : "r"(low), "r"(high), "r"(select));
    return v;
}

/* The bits of `set` where the mask has ones, and of `clear` elsewhere, in one instruction. */
FP4_DEVICE uint32_t fp4_select_bits(uint32_t mask, uint32_t set, uint32_t clear)
{
    uint32_t v;
    asm("lop3.b32 %0, %1, %2, %3, 0xD8;" : "=r"(v) : "r"(clear), "r"(set), "r"(mask));
    return v;
}

FP4_DEVICE uint32_t fp4_pack_pair(fp4_type type, float low, float high)
{
    uint32_t v;
    if (type == FP4_BF16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(v) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(v) : "f"(high), "f"(low));
    return v;
}

/* Within a few units of fp32's last place. */
FP4_DEVICE float fp4_fast_sigmoid(float x)
{
    float power, inverse;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(-1.44269504f * x));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(1 + power));
    return inverse;
}

/* wgmma */

/* f16<ADD>, bf16<ADD> and e4m3<ADD>(d, a, b): d[64][WIDTH] = a * b^T + (ADD ? d : 0), with a in
 * four registers and b a descriptor. Each takes 32 bytes of every row. */
template <int WIDTH>
struct fp4_wgmma;
#include "wgmma_shapes.h"

/* Rows of 128 bytes, swizzled in groups of 8. Adding 1 moves it by 16 bytes. */
FP4_DEVICE uint64_t fp4_wgmma_descriptor(uint32_t at)
{
    constexpr uint64_t SWIZZLE_128 = 1ULL << 62, GROUP_STRIDE = 64ULL << 32, UNUSED = 1ULL << 16;
    return SWIZZLE_128 | GROUP_STRIDE | UNUSED | (at & 0x3FFFF) >> 4;
}

FP4_DEVICE void fp4_wgmma_fence()
{
    asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
}

FP4_DEVICE void fp4_wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
}

template <int STILL_RUNNING>
FP4_DEVICE void fp4_wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(STILL_RUNNING) : "memory");
}

/* Keeps the compiler from moving uses of these registers across a fence or a wait. */
template <int COUNT>
FP4_DEVICE void fp4_pin(float *sums)
{
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i]) : : "memory");
}

#endif
