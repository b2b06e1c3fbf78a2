/* How the threads of the portable product share a tile, and multiply its bf16 rows, which are in
 * shared memory and STRIDE words apart.
 *
 * A thread has sums[i][j][e]: four for each of 2 by 4 fragments. In a dual product 16 rows of the
 * gate are followed by the same 16 of the up side, and fragment j + 2 is the up side of j. */
#ifndef FP4_KERNELS_GPU_FRAGMENT_H
#define FP4_KERNELS_GPU_FRAGMENT_H

#include <type_traits>

#include "kernels/gpu/runtime.h"
#ifdef __HIP__
#include "kernels/gpu/hip/mfma.h"
#endif

/* sum[16][8] += a[16][16] * w[8][16]^T by one warp. Its thread 4r + q owns rows r and r + 8 at
 * columns 2q and 2q + 1, as mma.sync has it. */
template <int STRIDE>
FP4_DEVICE void fp4_fragment_fma(float (&sum)[4], const uint32_t *a, const uint32_t *w)
{
    const int r = threadIdx.x % FP4_WARP / 4, q = threadIdx.x % 4;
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
    const int own = threadIdx.x % FP4_WARP / 4 * STRIDE + threadIdx.x % 4;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[own]), "r"(a[own + 8 * STRIDE]), "r"(a[own + 4]), "r"(a[own + 8 * STRIDE + 4]),
          "r"(w[own]), "r"(w[own + 4]));
#else
    fp4_fragment_fma<STRIDE>(sum, a, w);
#endif
}

/* Warps, 2 by 4, each with 32 tokens by 32 rows. */
template <bool MMA, int STRIDE, int WORDS>
struct fp4_warp_fragments {
    static FP4_DEVICE int warp() { return threadIdx.x / FP4_WARP; }
    static FP4_DEVICE int lane() { return threadIdx.x % FP4_WARP; }

    /* Where a sum is in the tile's output. */
    static FP4_DEVICE int first_token() { return warp() / 4 * 32 + lane() / 4; }
    static FP4_DEVICE int first_column(int sides)
    {
        return warp() % 4 * 32 / sides + lane() % 4 * 2;
    }
    static FP4_DEVICE int token_offset(int i, int e) { return i * 16 + e / 2 * 8; }
    static FP4_DEVICE int column_offset(int j, int e, int) { return j * 8 + e % 2; }

    /* Adds the products of WORDS words of K to one fragment. */
    static FP4_DEVICE void add(float (&sum)[4], const uint32_t *tokens, const uint32_t *rows, int i,
                               int j)
    {
        const uint32_t *a = &tokens[warp() / 4 * 32 * STRIDE] + i * 16 * STRIDE;
        const uint32_t *w = &rows[warp() % 4 * 32 * STRIDE] + j * 8 * STRIDE;
#pragma unroll MMA ? 4 : 1
        for (int word = 0; word < WORDS; word += 8) {
            if (MMA)
                fp4_fragment_mma<STRIDE>(sum, a + word, w + word);
            else
                fp4_fragment_fma<STRIDE>(sum, a + word, w + word);
        }
    }
};

#ifdef FP4_HAS_MFMA
/* Likewise on AMD's matrix cores: waves of 64, 2 by 2, each with 32 tokens by 64 rows. */
template <int STRIDE, int WORDS>
struct fp4_wave_fragments {
    static FP4_DEVICE int wave() { return threadIdx.x / 64; }
    static FP4_DEVICE int lane() { return threadIdx.x % 64; }
    static FP4_DEVICE int first_row(int j) { return j % 2 * 32 + j / 2 * 16; }

    static FP4_DEVICE int first_token() { return wave() / 2 * 32 + lane() / 16 * 4; }
    static FP4_DEVICE int first_column(int sides) { return wave() % 2 * 64 / sides + lane() % 16; }
    static FP4_DEVICE int token_offset(int i, int e) { return i * 16 + e; }
    static FP4_DEVICE int column_offset(int j, int, int sides)
    {
        return sides == 2 ? j * 16 : first_row(j);
    }

    /* One 16-byte read serves two instructions; the order of K is free if both operands agree. */
    static FP4_DEVICE void add(float (&sum)[4], const uint32_t *tokens, const uint32_t *rows, int i,
                               int j)
    {
        const int own = lane() % 16 * STRIDE + lane() / 16 * 4;
        const uint32_t *a = tokens + (wave() / 2 * 32 + i * 16) * STRIDE + own;
        const uint32_t *w = rows + (wave() % 2 * 64 + first_row(j)) * STRIDE + own;
        fp4_f32x4 sums = {sum[0], sum[1], sum[2], sum[3]};
#pragma unroll
        for (int word = 0; word < WORDS; word += 16) {
            const fp4_u32x4 x = *reinterpret_cast<const fp4_u32x4 *>(a + word);
            const fp4_u32x4 y = *reinterpret_cast<const fp4_u32x4 *>(w + word);
            fp4_mfma_bf16(sums, fp4_u32x2{x[0], x[1]}, fp4_u32x2{y[0], y[1]});
            fp4_mfma_bf16(sums, fp4_u32x2{x[2], x[3]}, fp4_u32x2{y[2], y[3]});
        }
#pragma unroll
        for (int e = 0; e < 4; e++) sum[e] = sums[e];
    }
};

template <bool MMA, int STRIDE, int WORDS>
using fp4_fragments = std::conditional_t<MMA, fp4_wave_fragments<STRIDE, WORDS>,
                                         fp4_warp_fragments<false, STRIDE, WORDS>>;
#else
template <bool MMA, int STRIDE, int WORDS>
using fp4_fragments = fp4_warp_fragments<MMA, STRIDE, WORDS>;
#endif

#endif
