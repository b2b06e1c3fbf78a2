/* What the sm90 planner, quantizers and kernels agree on. Plain C, so that the planner is tested
 * without a GPU.
 *
 * slab    as much of K as fills 128 bytes once decoded: 64 values, or 128 on the e4m3 route
 * panel   64 weight rows, which one wgmma takes. In a dual product, 32 of the gate and 32 of up.
 * strip   two panels, one for each multiplying warpgroup
 * unit    one slab of one strip: every thread's codes, then every thread's two scale bytes
 *
 * weights  for each group: [strip][slab] units, then a float factor for each row of each strip
 * tokens   for each group: [slab][token][128 bytes], decoded and swizzled, then a factor for each
 *
 * Slabs are padded to an even number and tokens to a multiple of 8, with zeros. Neither layout
 * depends on how the product is cut into tiles. */
#ifndef FP4_KERNELS_SM90_LAYOUT_H
#define FP4_KERNELS_SM90_LAYOUT_H

#include "kernels/problem.h"

enum {
    FP4_SM90_PANEL = 64,
    FP4_SM90_STRIP = 128,
    FP4_SM90_SLAB_BYTES = 128,
    FP4_SM90_CONSUMERS = 256,
    FP4_SM90_SCALE_BYTES = 2 * FP4_SM90_CONSUMERS,
    FP4_SM90_MOST_STAGES = 8,
    /* Shared memory in front of the ring: barriers, and what the epilogue works with. */
    FP4_SM90_FRONT_BYTES = 21 * 1024,
    /* The fused loop's limits: a row's pieces fit in a warp, and a thread has two at the most. */
    FP4_SM90_FUSED_SLABS = 8, /* which the ring must hold */
    FP4_SM90_FUSED_PIECES = 2 * FP4_SM90_CONSUMERS,
    FP4_SM90_FUSED_WIDEST = FP4_SM90_FUSED_PIECES / 8,
};

/* The type that operands are decoded to. */
typedef enum { FP4_SM90_F16, FP4_SM90_E4M3, FP4_SM90_BF16 } fp4_sm90_route;

/* The main loops. The last two are for the e4m3 route. */
typedef enum {
    FP4_SM90_SHORT,   /* a stage is two slabs of one strip */
    FP4_SM90_TALL,    /* or one slab of two strips */
    FP4_SM90_CHAINED, /* short, with scales so close that the tensor cores may add both slabs */
    FP4_SM90_FUSED,   /* short, with so few tokens that each block quantizes its own */
} fp4_sm90_loop;

#define FP4_SM90_SLAB_K(route) ((route) == FP4_SM90_E4M3 ? 128 : 64)
#define FP4_SM90_CODE_BYTES(route) (FP4_SM90_STRIP * FP4_SM90_SLAB_K(route) / 2)
#define FP4_SM90_UNIT_BYTES(route) (FP4_SM90_CODE_BYTES(route) + FP4_SM90_SCALE_BYTES)

/* Stages in the ring: some 70 KiB of weights, which cover the memory's latency. With more, every
 * block's first stage would queue behind the others' later ones. */
#define FP4_SM90_DEEPEST(route) ((route) == FP4_SM90_E4M3 ? 4 : FP4_SM90_MOST_STAGES)

/* The most tokens in a tile. The e4m3 route needs registers for a second set of sums. */
#define FP4_SM90_WIDEST(route) ((route) == FP4_SM90_E4M3 ? 128 : 160)

/* Where a group's operands lie, in bytes from the start of the weights or of the scratch. */
typedef struct {
    fp4_group shape;
    int64_t weights, row_factors;
    int64_t tokens, token_factors;
    int32_t strips, slabs, padded_slabs, padded_tokens;
} fp4_sm90_group;

/* One row of the input, for its quantizer. Padding is a row that lies beyond the matrix. */
typedef struct __attribute__((aligned(16))) {
    int64_t row;
    int64_t slab_row; /* where its first slab goes, in units of FP4_SM90_SLAB_BYTES */
    int64_t factor;   /* where its factor goes */
    int32_t input, slabs, slab_stride;
} fp4_sm90_token;

/* Consecutive stages of one tile, for one block. */
typedef struct __attribute__((aligned(16))) {
    int32_t stages;       /* none ends the block's list */
    int32_t width;        /* tokens that are multiplied, a multiple of 8 */
    int32_t token_count;  /* of which this many exist */
    int32_t column_count; /* output columns that exist from the tile's first; may be negative */
    int64_t weights, second_unit; /* the first unit, and from it to the stage's other one */
    int64_t tokens, slab_stride;
    int64_t row_factors, token_factors;
    int64_t output, output_stride; /* in elements */
    int32_t part, parts;           /* of a tile that is cut along K */
    int32_t first_slot;            /* that tile's partial sums, and its counter */
    int32_t comes_last;            /* the other parts will probably have finished */
    const fp4_bf16 *input;         /* for the fused loop: the first token */
    int32_t k, first_k;
} fp4_sm90_run;

/* Threads that quantize one token in the fused loop: four a slab, made up to a power of two. */
FP4_HOST_DEVICE int fp4_sm90_fused_lanes(int stages)
{
    return stages > 2 ? 32 : 8 * stages;
}

#endif
