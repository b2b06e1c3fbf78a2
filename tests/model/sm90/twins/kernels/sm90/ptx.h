/* In the model this takes the place of kernels/sm90/ptx.h, which says what each wrapper does. */
#ifndef FP4_KERNELS_SM90_PTX_H
#define FP4_KERNELS_SM90_PTX_H

#include "kernels/gpu/runtime.h"

template <class T>
T fp4_shuffle(T value, int lane)
{
    return fp4_model::shuffle(value, lane, FP4_WARP);
}

int fp4_uniform(int value);
uint8_t *fp4_shared_memory();
uint32_t fp4_shared_address(const void *shared);

void fp4_mbar_init(uint32_t bar, uint32_t arrivals);
void fp4_mbar_publish();
void fp4_mbar_wait(uint32_t bar, uint32_t parity);
void fp4_mbar_expect(uint32_t bar, uint32_t bytes);
void fp4_mbar_arrive_if(bool chosen, uint32_t bar);

void fp4_bulk_copy(uint32_t to, const void *from, uint32_t bytes, uint32_t bar,
                   uint64_t policy = 0);
uint4 fp4_shared_load16(uint32_t at);
uint32_t fp4_shared_load2(uint32_t at);
void fp4_store_transposed(void *row, const uint32_t (&matrices)[4]);

bool fp4_warpgroup_any(int warpgroup, bool yes);

uint32_t fp4_mul_fp16x2(uint32_t a, uint32_t b);
uint32_t fp4_fma_bf16x2(uint32_t a, uint32_t b, uint32_t c);
uint32_t fp4_min3_u16x2(uint32_t a, uint32_t b, uint32_t c);
uint32_t fp4_lookup4(uint32_t low, uint32_t high, uint32_t select);
uint32_t fp4_dot4(uint32_t a, uint32_t b, uint32_t sum);
uint32_t fp4_to_e4m3x4(const float *v);
uint32_t fp4_pack_pair(fp4_type type, float low, float high);

enum class fp4_wgmma_kind : uint8_t { bf16, fp16, e5m2, e5m2_e4m3 };
void fp4_run_wgmma(fp4_wgmma_kind kind, int width, bool add, float *d, const uint32_t *a,
                   uint64_t b);

template <int WIDTH>
struct fp4_wgmma {
#define KIND(kind)                                                                                 \
    template <int ADD>                                                                             \
    static void kind(float *d, const uint32_t *a, uint64_t b)                                      \
    {                                                                                              \
        fp4_run_wgmma(fp4_wgmma_kind::kind, WIDTH, ADD, d, a, b);                                  \
    }
    KIND(bf16) KIND(fp16) KIND(e5m2) KIND(e5m2_e4m3)
#undef KIND
};

inline uint64_t fp4_wgmma_descriptor(uint32_t at)
{
    return at >> 4;
}
inline void fp4_warp_sync()
{
    fp4_shuffle(0, 0);
}
inline uint32_t fp4_take_ticket(uint32_t *at, uint32_t last)
{
    const uint32_t own = *at;
    return *at = own < last ? own + 1 : 0, own;
}
inline void fp4_warpgroup_sync(int warpgroup)
{
    fp4_model::barrier(warpgroup + 1, 128);
}
inline void fp4_consumers_sync()
{
    fp4_model::barrier(3, 256);
}
inline int fp4_fresh_thread_index()
{
    return int(threadIdx.x);
}
inline uint32_t fp4_counter_read(const uint32_t *counter)
{
    return *counter;
}
inline uint32_t fp4_counter_raise(uint32_t *counter)
{
    return atomicAdd(counter, 1);
}
inline void fp4_store_to_l2(float4 *to, float4 value)
{
    *to = value;
}
inline float4 fp4_load_from_l2(const float4 *from)
{
    return *from;
}
inline float fp4_pinned_product(float a, float b)
{
    return a * b;
}
inline void fp4_set_if(bool chosen, float &sum, float value)
{
    sum = chosen ? value : sum;
}
inline uint32_t fp4_mul_bf16x2(uint32_t a, uint32_t b)
{
    return fp4_fma_bf16x2(a, b, 0x80008000);
}
inline uint32_t fp4_select_bits(uint32_t mask, uint32_t a, uint32_t b)
{
    return (a & mask) | (b & ~mask);
}
inline float fp4_fast_sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

/* These order or place what the model does at once. */
inline uint64_t fp4_l2_policy(bool)
{
    return 0;
}
inline void fp4_fence_async_proxy() {}
template <int>
void fp4_give_up_registers()
{
}
template <int>
void fp4_take_registers()
{
}
inline void fp4_wgmma_fence() {}
inline void fp4_wgmma_commit() {}
template <int>
void fp4_wgmma_wait()
{
    fp4_warp_sync();
}
template <int>
void fp4_pin(float *)
{
}
inline void fp4_pin_fragments(uint32_t (&)[4][4]) {}

#endif
