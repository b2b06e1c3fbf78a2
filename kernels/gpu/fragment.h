/* sum[16][8] += a[16][16] * w[8][16]^T by one team, from bf16 rows in shared memory.
 *
 * Thread 4r + q of the team owns rows r and r + 8 at columns 2q and 2q + 1, as mma.sync has it.
 * The pointers are to the fragments' first rows, which are STRIDE words apart. */
#ifndef FP4_KERNELS_GPU_FRAGMENT_H
#define FP4_KERNELS_GPU_FRAGMENT_H

#include "kernels/gpu/runtime.h"

template <int STRIDE>
FP4_DEVICE void fp4_fragment_fma(float (&sum)[4], const uint32_t *a, const uint32_t *w)
{
    const int r = threadIdx.x % FP4_TEAM / 4, q = threadIdx.x % 4;
#pragma unroll
    for (int word = 0; word < 8; word++)
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t x = a[(r + i / 2 * 8) * STRIDE + word];
            const uint32_t y = w[(2 * q + i % 2) * STRIDE + word];
            sum[i] = fmaf(fp4_float(x << 16), fp4_float(y << 16), sum[i]);
            sum[i] = fmaf(fp4_float(x & 0xFFFF0000), fp4_float(y & 0xFFFF0000), sum[i]);
        }
}

/* On tensor cores where the target has them for bf16. */
template <int STRIDE>
FP4_DEVICE void fp4_fragment_mma(float (&sum)[4], const uint32_t *a, const uint32_t *w)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    const int own = threadIdx.x % FP4_TEAM / 4 * STRIDE + threadIdx.x % 4;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[own]), "r"(a[own + 8 * STRIDE]), "r"(a[own + 4]), "r"(a[own + 8 * STRIDE + 4]),
          "r"(w[own]), "r"(w[own + 4]));
#else
    fp4_fragment_fma<STRIDE>(sum, a, w);
#endif
}

#endif
