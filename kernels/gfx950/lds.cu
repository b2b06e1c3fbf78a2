/* The LDS path: the product for many tokens. Both operands are packed beforehand.
 *
 * Tile      64, 128 or 256 tokens by as many packed weight rows, one chunk of K at a time.
 * Waves     2 by 2, or 2 by 4 in the largest tile. All of them copy, and all multiply.
 * Pipeline  two stages in LDS, 136 KiB in the largest tile. Copies pass through no register.
 *
 *   global --start_copy--> | even stage | --finish_copies, barrier--> MFMA
 *                          | odd stage  |   fills meanwhile
 *
 * Layout    a stage holds packed tiles in the order of the lanes, so no access has a bank conflict.
 */
#include "kernels/gfx950/epilogue.h"

namespace gfx950
{
namespace
{

struct staged_packed_tile {
    fp4_u32x4 codes[2][2][FP4_WAVE];
    uint32_t scales[FP4_WAVE];

    /* A packed tile past the matrix's end repeats its last. */
    template <bool NATIVE>
    FP4_DEVICE void start(const uint8_t *packed, fp4_packed from, int64_t wanted, int64_t chunk)
    {
        const int64_t down = fp4_min(wanted, from.packed_tiles - 1);
#pragma unroll
        for (int i = 0; i < 4; i++)
            start_copy<NATIVE>(codes[i / 2][i % 2],
                               reinterpret_cast<const fp4_u32x4 *>(
                                   packed + fp4_fragment_at(from, 2 * down + i / 2, chunk, i % 2)));
        start_copy(scales, reinterpret_cast<const uint32_t *>(
                               packed + fp4_packed_tile_scales_at(from, down, chunk)));
    }

    FP4_DEVICE packed_tile read() const
    {
        const int l = lane();
        return {{{codes[0][0][l], codes[0][1][l]}, {codes[1][0][l], codes[1][1][l]}}, scales[l]};
    }
};

template <bool NATIVE, int TOKENS, int ROWS, int WAVES_DOWN, int WAVES_ACROSS>
struct tiling {
    static constexpr bool HAS_CODE = IS_TARGET<NATIVE>;
    static constexpr int WAVES = WAVES_DOWN * WAVES_ACROSS, THREADS = WAVES * FP4_WAVE;
    static constexpr int INPUTS = TOKENS / FP4_PACKED_TILE_ROWS,
                         PACKED_TILES = INPUTS + ROWS / FP4_PACKED_TILE_ROWS;
    static constexpr int DOWN = INPUTS / WAVES_DOWN,
                         ACROSS = (PACKED_TILES - INPUTS) / WAVES_ACROSS;
    using stage = staged_packed_tile[PACKED_TILES]; /* the inputs', and then the weights' */
    using own_sums = wave_sums<NATIVE, 2 * DOWN, 2 * ACROSS>;
    static_assert(PACKED_TILES % WAVES == 0 && 2 * sizeof(stage) <= (NATIVE ? 160 : 64) << 10);

    const arguments &args;
    const tile at = find_tile<TOKENS, ROWS>(args.source);
    const int own = wave(), down = own / WAVES_ACROSS * DOWN, across = own % WAVES_ACROSS * ACROSS;
    const int64_t token = at.token + down * FP4_PACKED_TILE_ROWS,
                  first_packed_tile = at.packed_tile + across;
    const bool has_sums = token < at.group.m && first_packed_tile < at.group.weights.packed_tiles;

    FP4_DEVICE void start(stage &to, int64_t chunk) const
    {
        if (chunk >= at.end_chunk) return;
#pragma unroll
        for (int i = 0; i < PACKED_TILES / WAVES; i++) {
            const int b = i * WAVES + own;
            const bool is_input = b < INPUTS;
            to[b].template start<NATIVE>(
                is_input ? args.inputs : args.weights,
                is_input ? at.group.inputs : at.group.weights,
                b + (is_input ? at.token / FP4_PACKED_TILE_ROWS : at.packed_tile - INPUTS), chunk);
        }
    }

    /* After the barrier `ready` is whole, and every wave is done with `spare`. */
    FP4_DEVICE void step(const stage &ready, stage &spare, int64_t chunk, own_sums &sums) const
    {
        finish_copies();
        __syncthreads();
        start(spare, chunk + 1);
        if (!has_sums) return;
        packed_tile weights[ACROSS];
#pragma unroll
        for (int j = 0; j < ACROSS; j++) weights[j] = ready[INPUTS + across + j].read();
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
            const packed_tile tokens = ready[down + i].read();
#pragma unroll
            for (int j = 0; j < ACROSS; j++) sums.add(i, j, tokens, weights[j]);
        }
    }
};

template <class Tiling>
__global__ __launch_bounds__(Tiling::THREADS) void through_lds(const arguments args)
{
    if constexpr (Tiling::HAS_CODE) {
        /* Apart, or the compiler would make reads of one wait for the copies to the other. */
        __shared__ typename Tiling::stage even, odd;
        const Tiling block = {args};
        if (!block.at.exists) return;
        typename Tiling::own_sums sums = {};
        block.start(even, block.at.first_chunk);
        for (int64_t chunk = block.at.first_chunk; chunk < block.at.end_chunk; chunk += 2) {
            block.step(even, odd, chunk, sums);
            if (chunk + 1 < block.at.end_chunk) block.step(odd, even, chunk + 1, sums);
        }
        if (block.has_sums &&
            join_parts(args, int64_t{blockIdx.x} * Tiling::WAVES + block.own, sums))
            store_sums(args, block.at.group, block.token, block.first_packed_tile, sums);
    }
}

} // namespace

product_kernel lds_kernel(bool native, int tile)
{
#define SMALL(...)                                                                                 \
    native ? through_lds<tiling<true, __VA_ARGS__>> : through_lds<tiling<false, __VA_ARGS__>>,
#define LARGE(...) native ? through_lds<tiling<true, __VA_ARGS__>> : nullptr,
    const product_kernel kernels[] = {FP4_GFX950_SMALL_LDS_TILES(SMALL)
                                          FP4_GFX950_LARGE_LDS_TILES(LARGE)};
    return kernels[tile];
}

} // namespace gfx950
