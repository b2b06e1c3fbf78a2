/* The types that the compiler's AMDGPU built-in functions take. */
#ifndef FP4_KERNELS_GPU_HIP_VECTORS_H
#define FP4_KERNELS_GPU_HIP_VECTORS_H

#include "kernels/gpu/runtime.h"

using fp4_f32x4 = float __attribute__((vector_size(16)));
using fp4_u32x4 = uint32_t __attribute__((vector_size(16)));
using fp4_u32x2 = uint32_t __attribute__((vector_size(8)));
using fp4_i32x8 = int32_t __attribute__((vector_size(32)));
using fp4_i16x4 = int16_t __attribute__((vector_size(8)));

#if defined(__gfx950__) || defined(__gfx942__)
using fp4_bf16x2 = __bf16 __attribute__((vector_size(4)));
#define FP4_GLOBAL(pointer) (__attribute__((address_space(1))) void *)(pointer)
#define FP4_LDS(pointer) (__attribute__((address_space(3))) void *)(pointer)
#else
using fp4_bf16x2 = uint32_t;
#define FP4_GLOBAL(pointer) (pointer)
#define FP4_LDS(pointer) (pointer)
#endif

#endif
