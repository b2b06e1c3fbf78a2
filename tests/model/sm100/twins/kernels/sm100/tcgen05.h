/* In the model this takes the place of kernels/sm100/tcgen05.h, which describes each wrapper. */
#ifndef FP4_KERNELS_SM100_TCGEN05_H
#define FP4_KERNELS_SM100_TCGEN05_H

#include "kernels/blackwell/ptx.h"
#include "tests/model/sm100/mistake.h"

constexpr int FP4_TENSOR_THREADS = 1;

void fp4_tensor_fence_before_sync();
void fp4_tensor_fence_after_sync();
void fp4_tensor_load(uint32_t sums, float (&v)[2][2][4]);

inline bool fp4_tensor_elect()
{
    return fp4_elect();
}

template <bool PAIRED>
void fp4_tensor_alloc(uint32_t result, uint32_t columns)
{
    fp4_model::sm100::tensor_alloc(PAIRED, result, columns);
}

template <bool PAIRED>
void fp4_tensor_free(uint32_t tensor, uint32_t columns)
{
    fp4_model::sm100::tensor_free(PAIRED, tensor, columns);
}

template <bool PAIRED>
void fp4_tensor_copy_atom(uint32_t scales, uint64_t atom)
{
    fp4_model::sm100::copy_atom(PAIRED, scales, atom);
}

template <bool PAIRED>
void fp4_tensor_mma(fp4_format format, uint32_t sums, uint64_t a, uint64_t b, uint32_t instruction,
                    uint32_t a_scales, uint32_t b_scales, bool add)
{
    fp4_model::sm100::planted_mma(
        {PAIRED, fp4_block_size(format), sums, a, b, instruction, a_scales, b_scales, add});
}

template <bool PAIRED>
void fp4_tensor_commit(uint32_t bar, uint16_t blocks)
{
    fp4_model::sm100::planted_commit(PAIRED, bar, blocks);
}

#endif
