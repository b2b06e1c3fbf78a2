/* The compiler's AMDGPU built-in functions, as the 64-lane instruction model has them. The kernels'
 * wrappers call these, so the wrappers' own operands and constants are tested too. */
#ifndef FP4_TESTS_MODEL_GFX950_BUILTINS_H
#define FP4_TESTS_MODEL_GFX950_BUILTINS_H

#include <cstdint>

namespace fp4_model
{
using f32x4 = float __attribute__((vector_size(16)));
using i32x8 = int32_t __attribute__((vector_size(32)));
using i16x4 = int16_t __attribute__((vector_size(8)));
} // namespace fp4_model

// NOLINTBEGIN(bugprone-reserved-identifier)
fp4_model::f32x4 __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
    const fp4_model::i32x8 &a, const fp4_model::i32x8 &b, fp4_model::f32x4 c, int a_format,
    int b_format, int a_byte, uint32_t a_scales, int b_byte, uint32_t b_scales);

fp4_model::f32x4 __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(fp4_model::i16x4 a, fp4_model::i16x4 b,
                                                           fp4_model::f32x4 c, int cbsz, int abid,
                                                           int blgp);

uint32_t __builtin_amdgcn_cvt_scalef32_pk_fp4_bf16(uint32_t old, uint32_t pair, float scale,
                                                   int byte);

void __builtin_amdgcn_global_load_lds(const void *from, void *to, int bytes, int offset,
                                      int policy);
void __builtin_amdgcn_s_waitcnt(int counts);
uint32_t __builtin_amdgcn_perm(uint32_t high, uint32_t low, uint32_t which);
int __builtin_amdgcn_readfirstlane(int value);

#define __builtin_nontemporal_load(address) (*(address))
// NOLINTEND(bugprone-reserved-identifier)

#endif
