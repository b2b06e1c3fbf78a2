/* In the model this takes the place of kernels/sm100/ptx.h, which says what each wrapper does. */
#ifndef FP4_KERNELS_SM100_PTX_H
#define FP4_KERNELS_SM100_PTX_H

#include "kernels/gpu/runtime.h"
#include "tests/model/sm100/machine.h"

using fp4_tensor_map = fp4_model::sm100::tensor_map;

uint32_t fp4_shared_start();
uint32_t fp4_shared_load4(uint32_t at);
void fp4_block_sync();
int fp4_uniform(int value);
bool fp4_elect();

void fp4_mbar_init(uint32_t bar, uint32_t arrivals);
inline void fp4_mbar_publish() {}
void fp4_mbar_expect(uint32_t bar, uint32_t bytes);
void fp4_mbar_arrive(uint32_t bar);
bool fp4_mbar_try(uint32_t bar, uint32_t parity);
void fp4_mbar_await(uint32_t bar, uint32_t parity);

uint64_t fp4_cache_policy(bool wanted_again);
inline void fp4_prefetch_map(const fp4_tensor_map *) {}
void fp4_copy_box(uint32_t to, const fp4_tensor_map *map, int x, int y, uint32_t bar, uint64_t);
void fp4_copy_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar, uint64_t);

void fp4_tensor_alloc(uint32_t result, uint32_t columns);
void fp4_tensor_free(uint32_t tensor, uint32_t columns);
void fp4_tensor_fence_before_sync();
void fp4_tensor_fence_after_sync();
void fp4_tensor_copy_atom(uint32_t scales, uint64_t atom);
void fp4_tensor_mma(fp4_format format, uint32_t sums, uint64_t a, uint64_t b, uint32_t instruction,
                    uint32_t a_scales, uint32_t b_scales, bool add);
void fp4_tensor_commit(uint32_t bar);
void fp4_tensor_load16(uint32_t sums, float *v);

uint32_t fp4_to_e2m1x8(const float *y);
uint32_t fp4_pack_pair(fp4_type type, float low, float high);
float fp4_fast_sigmoid(float x);

#endif
