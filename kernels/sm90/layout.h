/* What the sm90 planner, packers and GEMMs agree on.
 *
 * k-block  as much of K as fills 128 bytes once decoded: 64 values of 16 bits, or 128 as FP8
 * panel    64 weight rows, which one wgmma takes. In a dual GEMM, 32 of the gate and 32 of up.
 * n-block  two panels, one for each consumer warpgroup
 * unit     one k-block of one n-block: every thread's codes, then every thread's two scale bytes
 *
 * weights  for each group: [n-block][k-block] units, then each n-block's row parameters
 * tokens   for each group: [k-block][row][128 bytes], decoded and swizzled
 *
 * The k-blocks are padded with zeros to an even number. Neither layout depends on the tiling, and
 * that of the weights depends on nothing but their shapes. */
#ifndef FP4_KERNELS_SM90_LAYOUT_H
#define FP4_KERNELS_SM90_LAYOUT_H

#include "kernels/problem.h"

enum {
    FP4_SM90_PANEL = 64,
    FP4_SM90_N_BLOCK = 128,
    FP4_SM90_LINE_BYTES = 128, /* one k-block of one token */
    FP4_SM90_CONSUMERS = 256,
    FP4_SM90_SCALE_BYTES = 2 * FP4_SM90_CONSUMERS,
    FP4_SM90_PARAMETER_BYTES = 8 * FP4_SM90_N_BLOCK, /* a factor and a bias for each row */
    FP4_SM90_MOST_STAGES = 8,
    FP4_SM90_MOST_BLOCKS = 160,
    /* The rest of a multiprocessor's shared memory is left to the next kernel. */
    FP4_SM90_SHARED_BYTES = 224 << 10,
    /* Shared memory in front of the stages: barriers, and what the epilogue works with. */
    FP4_SM90_FRONT_BYTES = 22 << 10,
    /* Tensor cores round their running sum toward zero. Over more k-blocks than this, data of one
     * sign would come near the error bound, so the sum so far is set aside. */
    FP4_SM90_LONGEST_SUM = 256,
    /* The most binades that a row's block scales may span, as E5M2 and as bf16. */
    FP4_SM90_FP8_SPREAD = 26,
    FP4_SM90_BF16_SPREAD = 100,
    /* And a token's and a row of weights' together, for sums over two k-blocks in FP8. */
    FP4_SM90_CHAINED_SPREAD = 6,
};

/* What the tensor cores are given. */
typedef enum { FP4_SM90_BF16, FP4_SM90_FP8, FP4_SM90_FP16 } fp4_sm90_path;

#define FP4_SM90_K_BLOCK(path) ((path) == FP4_SM90_FP8 ? 128 : 64)
#define FP4_SM90_CODE_BYTES(path) (FP4_SM90_N_BLOCK * FP4_SM90_K_BLOCK(path) / 2)
#define FP4_SM90_UNIT_BYTES(path) (FP4_SM90_CODE_BYTES(path) + FP4_SM90_SCALE_BYTES)

/* The most tokens in a tile. The FP8 path needs registers for a second set of accumulators. */
#define FP4_SM90_WIDEST(path) ((path) == FP4_SM90_FP8 ? 128 : 160)

FP4_HOST_DEVICE int fp4_sm90_n_blocks(int64_t n, int sides)
{
    return (int)((uint32_t)(n * sides + FP4_SM90_N_BLOCK - 1) / FP4_SM90_N_BLOCK);
}

/* With no K at all, one k-block of zeros makes the zeros of the output. */
FP4_HOST_DEVICE int fp4_sm90_k_blocks(fp4_sm90_path path, int64_t k)
{
    const int blocks = path == FP4_SM90_FP8 ? ((int)k + 127) >> 7 : ((int)k + 63) >> 6;
    return blocks > 0 ? blocks : 1;
}

FP4_HOST_DEVICE int fp4_sm90_padded_k_blocks(fp4_sm90_path path, int64_t k)
{
    return (fp4_sm90_k_blocks(path, k) + 1) & ~1;
}

/* Of one n-block's units. */
FP4_HOST_DEVICE int64_t fp4_sm90_n_block_bytes(fp4_sm90_path path, int64_t k)
{
    return (int64_t)fp4_sm90_padded_k_blocks(path, k) * FP4_SM90_UNIT_BYTES(path);
}

/* A tall tile reads the row parameters of two n-blocks, also if the second does not exist. */
FP4_HOST_DEVICE int64_t fp4_sm90_group_bytes(fp4_sm90_path path, int sides, int64_t n, int64_t k)
{
    return fp4_sm90_n_blocks(n, sides) *
               (fp4_sm90_n_block_bytes(path, k) + FP4_SM90_PARAMETER_BYTES) +
           FP4_SM90_PARAMETER_BYTES;
}

/* Where a group's operands begin, in bytes. Groups of differing shapes have a table of these. */
typedef struct {
    int64_t weights, tokens;
} fp4_sm90_place;

/* That of any other group. */
FP4_HOST_DEVICE fp4_sm90_place fp4_sm90_place_of(fp4_sm90_path path, int sides, int g,
                                                 const fp4_group *group)
{
    const fp4_sm90_place place = {g * fp4_sm90_group_bytes(path, sides, group->n, group->k),
                                  group->first_row * fp4_sm90_padded_k_blocks(path, group->k) *
                                      FP4_SM90_LINE_BYTES};
    return place;
}

#endif
