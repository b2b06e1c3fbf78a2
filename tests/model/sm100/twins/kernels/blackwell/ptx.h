/* In the model this takes the place of kernels/blackwell/ptx.h, which describes each wrapper. */
#ifndef FP4_KERNELS_BLACKWELL_PTX_H
#define FP4_KERNELS_BLACKWELL_PTX_H

#include "kernels/gpu/runtime.h"

template <class Kernel>
int fp4_resident_clusters(fp4_queue *queue, Kernel, fp4_launch_shape shape)
{
    return queue->device->processors / int(shape.cluster);
}

template <class T>
T fp4_shuffle(T value, int lane)
{
    return fp4_model::shuffle(value, lane, FP4_WARP);
}

uint8_t *fp4_shared_memory();
uint32_t fp4_shared_address(const void *shared);
uint32_t fp4_shared_load4(uint32_t at);
void fp4_load_matrices(uint32_t row, uint32_t (&words)[4]);

void fp4_warp_sync();
void fp4_block_sync();
void fp4_cluster_sync();
int fp4_uniform(int value);
bool fp4_elect();

void fp4_mbar_init(uint32_t bar, uint32_t arrivals);
void fp4_mbar_publish();
void fp4_mbar_expect(uint32_t bar, uint32_t bytes);
void fp4_mbar_arrive(uint32_t bar);
void fp4_mbar_arrive_in(int rank, uint32_t bar);
void fp4_mbar_await(uint32_t bar, uint32_t parity);

uint64_t fp4_l2_policy(bool evict_first);
void fp4_copy_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar, uint64_t policy);
void fp4_multicast_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar,
                         uint16_t blocks);

uint32_t fp4_pack_pair(fp4_type type, float low, float high);
float fp4_fast_sigmoid(float x);

// clang-format off
inline void fp4_fence_async_proxy() {}
inline uint32_t fp4_counter_raise(uint32_t *counter) { return atomicAdd(counter, 1); }
inline void fp4_store_to_l2(float4 *to, float4 value) { *to = value; }
inline float4 fp4_load_from_l2(const float4 *from) { return *from; }
// clang-format on

#endif
