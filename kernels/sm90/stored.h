/* From bf16 to what the sm90 kernels read, a piece at a time. */
#ifndef FP4_KERNELS_SM90_STORED_H
#define FP4_KERNELS_SM90_STORED_H

#include "kernels/gpu/vector.h"
#include "kernels/sm90/formats.h"

/* A piece as the route stores it. */
template <class Route>
struct fp4_stored_piece {
    uint32_t words[Route::PIECE / 8], scale;

    using quantized_piece = fp4_quantized_vector<Route::FORMAT, Route::PIECE>;

    FP4_DEVICE fp4_stored_piece(const fp4_vector<Route::PIECE> &piece, float tensor_scale,
                                float row_amax)
        : fp4_stored_piece(quantized_piece(piece, tensor_scale), row_amax)
    {
    }

    FP4_DEVICE fp4_stored_piece(const quantized_piece &quantized, float row_amax)
    {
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
            const uint32_t got = fp4_shuffle_xor(second ? low : high, mask);
            low = second ? got : low;
            high = second ? high : got;
        }
    }
}

/* A piece of a token, as wgmma reads it. */
template <class Route>
struct fp4_token_piece {
    uint32_t registers[8];

    FP4_DEVICE fp4_token_piece(const fp4_vector<Route::PIECE> &piece, float tensor_scale,
                               float row_amax)
        : fp4_token_piece(fp4_stored_piece<Route>(piece, tensor_scale, row_amax))
    {
    }

    FP4_DEVICE explicit fp4_token_piece(const fp4_stored_piece<Route> &stored)
    {
        Route::decode(stored.words, stored.scale, 0, registers);
    }
};

/* fp4_quick_magnitude() for a pair of bf16, whose rounder is 128. Each code is in a low byte. */
FP4_DEVICE uint32_t fp4_mxfp4_magnitudes(uint32_t pair, uint32_t steps)
{
    const uint32_t y = fp4_mul_bf16x2(pair & 0x7FFF7FFF, steps);
    return __vimin3_u16x2(fp4_fma_bf16x2(y, 0x40004000, 0x43004300),
                          fp4_fma_bf16x2(y, 0x3F803F80, 0x43024302),
                          fp4_fma_bf16x2(y, 0x3F003F00, 0x43044304));
}

/* Small products wait for this, so it goes from bf16 to e4m3 without packing the codes between. */
template <>
FP4_DEVICE fp4_token_piece<fp4_route_e4m3>::fp4_token_piece(const fp4_vector<32> &piece, float,
                                                            float row_amax)
{
    const uint32_t byte = fp4_mxfp4_scale(fp4_from_bf16(piece.block_amax<FP4_MXFP4_BLOCK>()));
    const uint32_t steps = (fp4_bits(fp4_block_step(FP4_MXFP4, byte, 1)) >> 16) * 0x10001;
    const uint32_t shift = fp4_route_e4m3::store_scale(byte, row_amax);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const uint32_t a = piece.pairs[2 * i], b = piece.pairs[2 * i + 1];
        const uint32_t codes =
            fp4_lookup4(fp4_mxfp4_magnitudes(a, steps), fp4_mxfp4_magnitudes(b, steps), 0x6240);
        registers[i] = fp4_route_e4m3::values(shift, codes | codes >> 12) |
                       (fp4_lookup4(a, b, 0x7531) & 0x80808080);
    }
}

/* Four neighbouring threads write one token's 128 bytes of a slab, if it `exists`. All threads of
 * the warp must call it. */
template <class Route>
FP4_DEVICE void fp4_write_token(fp4_token_piece<Route> piece, bool exists, void *to, int swizzle)
{
    uint32_t(&r)[8] = piece.registers;
    fp4_transpose_quad(r);
    if (!exists) return;
    const int chunk = threadIdx.x % 4 * 2;
    static_cast<uint4 *>(to)[chunk ^ swizzle] = make_uint4(r[0], r[2], r[4], r[6]);
    static_cast<uint4 *>(to)[(chunk + 1) ^ swizzle] = make_uint4(r[1], r[3], r[5], r[7]);
}

#endif
