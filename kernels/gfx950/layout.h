/* How the gfx950 kernels keep MXFP4: in the order of the scaled MFMA's lanes, which is also that of
 * AITER's (16, 16) weight shuffle and of its e8m0_shuffle.
 *
 * Fragment     16 rows by 128 of K: 1 KiB, of which lane 16 b + r holds block b of row r.
 * Row block    16 rows: their fragments along K, one after another.
 * Packed tile  two row blocks by one chunk, which is 256 of K. Each lane has one word of scales
 *              for it, whose byte 2 h + s is for half h of the chunk in row block s.
 *
 * A packed matrix is whole packed tiles: all its row blocks, and then all its words of scales. In a
 * dual GEMM the row blocks of gate and up alternate, so that a lane has both sums. */
#ifndef FP4_KERNELS_GFX950_LAYOUT_H
#define FP4_KERNELS_GFX950_LAYOUT_H

#include "kernels/problem.h"

enum {
    FP4_WAVE = 64,
    FP4_ROW_BLOCK_ROWS = 16,
    FP4_PACKED_TILE_ROWS = 32,
    FP4_CHUNK_K = 256,
    FP4_FRAGMENT_BYTES = 1024,
    FP4_PACKED_TILE_CODE_BYTES = 4 * FP4_FRAGMENT_BYTES,
    FP4_PACKED_TILE_SCALE_BYTES = 4 * FP4_WAVE,
    FP4_PACKED_TILE_BYTES = FP4_PACKED_TILE_CODE_BYTES + FP4_PACKED_TILE_SCALE_BYTES,
};

typedef struct {
    int64_t start;                /* in its workspace */
    int64_t packed_tiles, chunks; /* down, and along K */
} fp4_packed;

FP4_HOST_DEVICE int64_t fp4_packed_bytes(fp4_packed matrix)
{
    return matrix.packed_tiles * matrix.chunks * FP4_PACKED_TILE_BYTES;
}

FP4_HOST_DEVICE fp4_packed fp4_packed_input(int64_t start, const fp4_group *group)
{
    const fp4_packed packed = {start, fp4_ceil_div(group->m, FP4_PACKED_TILE_ROWS),
                               fp4_ceil_div(group->k, FP4_CHUNK_K)};
    return packed;
}

FP4_HOST_DEVICE fp4_packed fp4_packed_sides(int64_t start, const fp4_group *group, int sides)
{
    const fp4_packed packed = {start, (fp4_ceil_div(group->n, FP4_ROW_BLOCK_ROWS) * sides + 1) / 2,
                               fp4_ceil_div(group->k, FP4_CHUNK_K)};
    return packed;
}

/* Room for `rows` of one input in so many groups, however they are shared out. */
FP4_HOST_DEVICE int64_t fp4_shared_input_bytes(int64_t rows, int groups, int64_t k)
{
    return (rows / FP4_PACKED_TILE_ROWS + groups) * fp4_ceil_div(k, FP4_CHUNK_K) *
           FP4_PACKED_TILE_BYTES;
}

FP4_HOST_DEVICE int64_t fp4_fragment_at(fp4_packed matrix, int64_t row_block, int64_t chunk,
                                        int half)
{
    return matrix.start + ((row_block * matrix.chunks + chunk) * 2 + half) * FP4_FRAGMENT_BYTES;
}

FP4_HOST_DEVICE int64_t fp4_packed_tile_scales_at(fp4_packed matrix, int64_t packed_tile,
                                                  int64_t chunk)
{
    return fp4_fragment_at(matrix, 2 * matrix.packed_tiles, 0, 0) +
           (packed_tile * matrix.chunks + chunk) * FP4_PACKED_TILE_SCALE_BYTES;
}

#endif
