/* A named wrapper for each instruction that the sm90 kernels use. tests/model/sm90/ has a host twin
 * of each. Addresses of type uint32_t are in shared memory. */
#ifndef FP4_KERNELS_SM90_PTX_H
#define FP4_KERNELS_SM90_PTX_H

#include "kernels/gpu/runtime.h"

/* Tells the compiler that a value is the same across the warp. That keeps wgmma's descriptors in
 * uniform registers, and their arithmetic off the pipe that decoding fills. */
FP4_DEVICE int fp4_uniform(int value)
{
    return __shfl_sync(~0U, value, 0);
}

template <class T>
FP4_DEVICE T fp4_shuffle(T value, int lane)
{
    return __shfl_sync(~0U, value, lane);
}

/* The block's dynamic shared memory. */
FP4_DEVICE uint8_t *fp4_shared_memory()
{
    extern __shared__ __align__(1024) uint8_t fp4_sm90_shared[];
    return fp4_sm90_shared;
}

FP4_DEVICE uint32_t fp4_shared_address(const void *shared)
{
    return uint32_t(__cvta_generic_to_shared(shared));
}

/* Barriers in shared memory */

FP4_DEVICE void fp4_mbar_init(uint32_t bar, uint32_t arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" : : "r"(bar), "r"(arrivals) : "memory");
}

/* Makes new barriers visible to the copy engine. */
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

/* Arrives in the threads that are `chosen`, without a branch. */
FP4_DEVICE void fp4_mbar_arrive_if(bool chosen, uint32_t bar)
{
    asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}"
                 :
                 : "r"(bar), "r"(uint32_t(chosen))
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

FP4_DEVICE uint64_t fp4_l2_policy(bool evict_first)
{
    uint64_t policy;
    if (evict_first)
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    else
        asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
    return policy;
}

FP4_DEVICE void fp4_bulk_copy(uint32_t to, const void *from, uint32_t bytes, uint32_t bar,
                              uint64_t policy)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %2, [%3], %4;"
                 :
                 : "r"(to), "l"(from), "r"(bytes), "r"(bar), "l"(policy)
                 : "memory");
}

/* Orders this thread's accesses to shared memory before later bulk copies and tensor-core reads,
 * which a barrier alone does not. */
FP4_DEVICE void fp4_fence_async_proxy()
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

/* Four 8 by 8 matrices of 16-bit values, each in the layout of wgmma's accumulators, are stored
 * transposed. Lane 8 i + r gives the place of row r of matrix i. */
FP4_DEVICE void fp4_store_transposed(void *row, const uint32_t (&matrices)[4])
{
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(fp4_shared_address(row)), "r"(matrices[0]), "r"(matrices[1]),
                   "r"(matrices[2]), "r"(matrices[3])
                 : "memory");
}

/* Warps and warpgroups */

FP4_DEVICE void fp4_warp_sync()
{
    __syncwarp();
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

/* Counters and partial sums in global memory */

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

/* Gives the count, and adds one. After `last` it is 0 again. */
FP4_DEVICE uint32_t fp4_take_ticket(uint32_t *counter, uint32_t last)
{
    return atomicInc(counter, last);
}

/* These two pass L1 by, which other multiprocessors cannot see. */
FP4_DEVICE void fp4_store_to_l2(float4 *to, float4 value)
{
    __stcg(to, value);
}

FP4_DEVICE float4 fp4_load_from_l2(const float4 *from)
{
    return __ldcg(from);
}

/* Arithmetic */

/* A product that stays within its branch. The compiler would otherwise choose among registers by
 * running every branch. */
FP4_DEVICE float fp4_pinned_product(float a, float b)
{
    float v;
    asm volatile("mul.rn.f32 %0, %1, %2;" : "=f"(v) : "f"(a), "f"(b));
    return v;
}

/* In place. A select would make a second copy of all accumulators, for which there is no room. */
FP4_DEVICE void fp4_set_if(bool chosen, float &sum, float value)
{
    asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p mov.f32 %0, %2;}"
                 : "+f"(sum)
                 : "r"(uint32_t(chosen)), "f"(value));
}

FP4_DEVICE uint32_t fp4_mul_bf16x2(uint32_t a, uint32_t b)
{
    uint32_t v;
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(v) : "r"(a), "r"(b));
    return v;
}

FP4_DEVICE uint32_t fp4_mul_fp16x2(uint32_t a, uint32_t b)
{
    uint32_t v;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(v) : "r"(a), "r"(b));
    return v;
}

FP4_DEVICE uint32_t fp4_fma_bf16x2(uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t v;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(v) : "r"(a), "r"(b), "r"(c));
    return v;
}

/* The least of three, in each half. */
FP4_DEVICE uint32_t fp4_min3_u16x2(uint32_t a, uint32_t b, uint32_t c)
{
    return __vimin3_u16x2(a, b, c);
}

/* Four lookups in the 8-byte table high:low, one for each of the low four nibbles of `select`. A
 * nibble's top bit asks for the byte's sign, eight times over. */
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

/* The sum of four products of unsigned bytes, and `sum`. */
FP4_DEVICE uint32_t fp4_dot4(uint32_t a, uint32_t b, uint32_t sum)
{
    return __dp4a(a, b, sum);
}

/* Saturating, with the first value in the lowest byte. */
FP4_DEVICE uint32_t fp4_to_e4m3x4(const float *v)
{
    uint16_t low, high;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(low) : "f"(v[1]), "f"(v[0]));
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(high) : "f"(v[3]), "f"(v[2]));
    return low | uint32_t{high} << 16;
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

/* bf16<ADD>, fp16<ADD>, e5m2<ADD> and e5m2_e4m3<ADD>(d, a, b): d[64][WIDTH] = a * b^T + (ADD ? d :
 * 0), with a in four registers and b a descriptor. Each takes 32 bytes of every row. */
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

FP4_DEVICE void fp4_pin_fragments(uint32_t (&steps)[4][4])
{
#pragma unroll
    for (int i = 0; i < 16; i++) asm volatile("" : "+r"(steps[i / 4][i % 4]) : : "memory");
}

#endif
