/* The direct path: the product for up to some hundreds of tokens, in one launch.
 *
 * Tile      16 or 32 tokens by 32 to 128 packed weight rows.
 * Waves     up to 8. Each has the whole tile, and they take the chunks of K in turn.
 * Weights   go from memory straight to the matrix core's registers. A wave's loads return in
 *           order, so it cannot fetch ahead of its input; the other waves hide the wait.
 * Input     is quantized here, in registers: a lane's operand is exactly one block. So there is
 *           one launch, and no scan.
 * Sums      meet in LDS, where wave 0 adds them in order. */
#include "kernels/gfx950/epilogue.h"

namespace gfx950
{
namespace
{

/* A packed tile past the matrix's end repeats its last. */
template <int PACKED_TILES>
FP4_DEVICE void load_weights(packed_tile (&to)[PACKED_TILES], const uint8_t *packed, const tile &at,
                             int64_t chunk)
{
    const fp4_packed from = at.group.weights;
#pragma unroll
    for (int j = 0; j < PACKED_TILES; j++) {
        const int64_t down = fp4_min(at.packed_tile + j, from.packed_tiles - 1);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint8_t *codes = packed + fp4_fragment_at(from, 2 * down + i / 2, chunk, i % 2);
            to[j].codes[i / 2][i % 2] =
                load_once(reinterpret_cast<const fp4_u32x4 *>(codes) + lane());
        }
        const uint8_t *scales = packed + fp4_packed_tile_scales_at(from, down, chunk);
        to[j].scales = load_once(reinterpret_cast<const uint32_t *>(scales) + lane());
    }
}

template <bool NATIVE, int ROW_BLOCKS, int PACKED_TILES>
FP4_DEVICE void sum_own_chunks(const arguments &args, const tile &at, int own, int waves,
                               wave_sums<NATIVE, ROW_BLOCKS, 2 * PACKED_TILES> &sums)
{
    const fp4_slice given = args.source.inputs_of(at.group), inputs = per_lane(given);
    const int plain = plain_chunks(given.matrix);
    int64_t rows[ROW_BLOCKS];
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS; i++)
        rows[i] = own_row(inputs, at.token + int64_t{i} * FP4_ROW_BLOCK_ROWS);
    uint32_t amax = 0;
    for (int64_t chunk = at.first_chunk + own; chunk < at.end_chunk; chunk += waves) {
        packed_tile weights[PACKED_TILES];
        load_weights(weights, args.weights, at, chunk);
        packed_tile tokens = {};
        read_row_blocks<NATIVE>(tokens, inputs, at.token, rows, chunk, chunk < plain);
        amax = max(amax, tokens.amax);
#pragma unroll
        for (int j = 0; j < PACKED_TILES; j++) sums.add(0, j, tokens, weights[j]);
    }
    fp4_raise(args.source.flags, flags_of<NATIVE>(amax));
}

/* Leaves the block's total in wave 0. */
template <class Sums>
FP4_DEVICE void join_waves(int own, int waves, Sums &sums)
{
    __shared__ fp4_f32x4
        others[FP4_GFX950_MOST_WAVES - 1][sizeof sums / sizeof(fp4_f32x4)][FP4_WAVE];
    if (own > 0) sums.for_each([&](fp4_f32x4 &sum, int i) { others[own - 1][i][lane()] = sum; });
    __syncthreads();
    for (int w = 1; own == 0 && w < waves; w++)
        sums.for_each([&](fp4_f32x4 &sum, int i) { sum += others[w - 1][i][lane()]; });
}

template <bool NATIVE, int TOKENS, int ROWS>
__global__ __launch_bounds__(FP4_GFX950_MOST_THREADS) void direct(const arguments args)
{
    constexpr int ROW_BLOCKS = TOKENS / FP4_ROW_BLOCK_ROWS,
                  PACKED_TILES = ROWS / FP4_PACKED_TILE_ROWS;
    static_assert(ROW_BLOCKS <= 2, "the tokens are one packed_tile");
    if constexpr (IS_TARGET<NATIVE>) {
        tile at = find_tile<TOKENS, ROWS>(args.source);
        if (!at.exists) return;
        at.group.keep_per_lane();
        const int own = wave(), waves = int(blockDim.x / FP4_WAVE);
        wave_sums<NATIVE, ROW_BLOCKS, 2 *PACKED_TILES> sums = {};
        sum_own_chunks<NATIVE, ROW_BLOCKS, PACKED_TILES>(args, at, own, waves, sums);
        join_waves(own, waves, sums);
        if (own == 0 && join_parts(args, blockIdx.x, sums))
            store_sums(args, at.group, at.token, at.packed_tile, sums);
    }
}

} // namespace

product_kernel direct_kernel(bool native, int tile)
{
#define SMALL(tokens, rows, ...) native ? direct<true, tokens, rows> : direct<false, tokens, rows>,
#define LARGE(tokens, rows, ...) native ? direct<true, tokens, rows> : nullptr,
    const product_kernel kernels[] = {FP4_GFX950_SMALL_DIRECT_TILES(SMALL)
                                          FP4_GFX950_LARGE_DIRECT_TILES(LARGE)};
    return kernels[tile];
}

} // namespace gfx950
