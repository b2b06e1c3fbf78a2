/* From bf16 to what the sm90 kernels read, a piece at a time. */
#ifndef FP4_KERNELS_SM90_STORED_H
#define FP4_KERNELS_SM90_STORED_H

#include "kernels/gpu/piece.h"
#include "kernels/sm90/formats.h"

/* A piece as the route stores it. */
template <class Route>
struct fp4_stored_piece {
    uint32_t words[Route::PIECE / 8], scale;

    FP4_DEVICE fp4_stored_piece(const fp4_piece<Route::PIECE> &piece, float tensor_scale,
                                float row_amax)
    {
        const fp4_quantized_piece<Route::FORMAT, Route::PIECE> quantized(piece, tensor_scale);
        scale = Route::store_scale(quantized.scale, row_amax);
#pragma unroll
        for (int i = 0; i < Route::PIECE / 8; i++) words[i] = Route::arrange(quantized.words[i]);
    }
};

/* wgmma wants register i of thread q as word q of the slab's 16-byte chunk i. Two rounds of swaps
 * leave thread q with chunks 2q and 2q + 1 whole: word j of chunk 2q + c is in register 2j + c. */
FP4_DEVICE void fp4_transpose_quad(uint32_t (&registers)[8])
{
#pragma unroll
    for (int mask = 1; mask <= 2; mask *= 2) {
        const bool second = threadIdx.x & mask;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            if (i / 2 & mask) continue;
            uint32_t &low = registers[i], &high = registers[i + 2 * mask];
            const uint32_t got = fp4_team_swap(second ? low : high, mask);
            low = second ? got : low;
            high = second ? high : got;
        }
    }
}

/* Four neighbouring threads write one token's 128 bytes of a slab, if it `exists`. All threads of
 * the warp must call it. */
template <class Route>
FP4_DEVICE void fp4_write_token(const fp4_stored_piece<Route> &stored, bool exists, void *to,
                                int swizzle)
{
    uint32_t r[8];
    Route::decode(stored.words, stored.scale, 0, r);
    fp4_transpose_quad(r);
    if (!exists) return;
    const int chunk = threadIdx.x % 4 * 2;
    static_cast<uint4 *>(to)[chunk ^ swizzle] = make_uint4(r[0], r[2], r[4], r[6]);
    static_cast<uint4 *>(to)[(chunk + 1) ^ swizzle] = make_uint4(r[1], r[3], r[5], r[7]);
}

#endif
