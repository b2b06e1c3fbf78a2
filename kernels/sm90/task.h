/* What a block of the sm90 GEMM does at a time. Tasks come from the host's scheduler
 * (static_schedule.h) where the groups' rows are fixed, or from the device's (schedule.cu). */
#ifndef FP4_KERNELS_SM90_TASK_H
#define FP4_KERNELS_SM90_TASK_H

#include "kernels/sm90/layout.h"

/* In place of a number of parts, for the host's scheduler. Both give out whole tiles first.
 * Stream-K lays the rest end to end, and fills one block after another. The other gives each
 * remaining tile to one block, and the tail of its K to a block that has none. */
enum { FP4_SM90_STREAM_K = 0, FP4_SM90_SPLIT_TAILS = -1 };

/* Tiles are in bands of so many down M, whose tokens stay in L2 while the weights go by. */
enum { FP4_SM90_BAND = 8 };

typedef struct {
    bool tall;  /* a stage is one k-block of two n-blocks; otherwise two k-blocks of one */
    int widest; /* tokens in a tile */
    int parts; /* that tiles are cut into along K; on the device, the most that the last ones are */
} fp4_sm90_tiling;

FP4_HOST_DEVICE int fp4_sm90_stages(fp4_sm90_path path, bool tall, int64_t k)
{
    return tall ? fp4_sm90_k_blocks(path, k) : fp4_sm90_padded_k_blocks(path, k) / 2;
}

FP4_HOST_DEVICE int fp4_sm90_n_tiles(bool tall, int64_t n, int sides)
{
    return (fp4_sm90_n_blocks(n, sides) + tall) >> tall;
}

/* A block's ring in shared memory. */
typedef struct {
    uint8_t stages, stage_kib;
} fp4_sm90_pipeline;

/* For tiles of up to `widest` tokens. Some 70 KiB of weights cover the memory's latency. With more,
 * every block's first stage would queue behind the others' later ones. */
FP4_HOST_DEVICE fp4_sm90_pipeline fp4_sm90_pipeline_of(fp4_sm90_path path, bool tall, int widest)
{
    const unsigned kib =
        (2 * FP4_SM90_UNIT_BYTES(path) + (tall ? 1 : 2) * widest * FP4_SM90_LINE_BYTES) >> 10;
    const unsigned stages = ((FP4_SM90_SHARED_BYTES - FP4_SM90_FRONT_BYTES) >> 10) / kib;
    const unsigned deepest = path == FP4_SM90_FP8 ? 5 : FP4_SM90_MOST_STAGES;
    const fp4_sm90_pipeline pipeline = {(uint8_t)(stages < deepest ? stages : deepest),
                                        (uint8_t)kib};
    return pipeline;
}

/* Consecutive stages of one tile, as a scheduler thinks of them. */
typedef struct {
    int group, n_tile;
    int first_token, width; /* multiples of 8 */
    int first_stage, stages;
    int part, parts;
    int block; /* that does it, in the host's schedule */
} fp4_sm90_share;

/* Cuts a group's rows as evenly as multiples of 8 allow, with the wider tiles first. */
FP4_HOST_DEVICE void fp4_sm90_take_tokens(fp4_sm90_share *share, int rows, int m_tile, int m_tiles)
{
    const int eights = (rows + 7) / 8, each = (int)((unsigned)eights / (unsigned)m_tiles);
    const int wider = eights - each * m_tiles;
    share->first_token = 8 * (m_tile * each + (m_tile < wider ? m_tile : wider));
    share->width = 8 * (each + (m_tile < wider));
}

/* The same, as the GEMM wants them. Block b's first is entry b of a table. */
typedef struct __attribute__((aligned(16))) {
    int32_t stages;       /* none if the block is to end */
    int32_t token_count;  /* wgmma's width is this, rounded up to a multiple of 8 */
    int32_t column_count; /* output columns that exist from the tile's first */
    int32_t tickets;      /* that the queue has in all; 0 if the next task lies a grid further on */
    /* The first unit, and from a stage's first to its second: in every tall stage, and in the last
     * short one. Where the second is only padding, the first is read again, from L2. */
    int64_t weights, second_unit;
    int64_t tokens;
    int32_t group_rows; /* lines from one k-block of tokens to the next */
    int32_t first_row;  /* among the rows of all groups */
    int64_t parameters; /* of the weights' rows */
    /* In elements. A stride of 0 stands for the run's, and `output` is then only the column. */
    int64_t output;
    int32_t output_stride;
    int32_t first_slot;         /* of a split tile's partial sums, and of its counter */
    int16_t part, parts;        /* of a tile that is cut along K */
    int8_t comes_last;          /* the other parts will probably have finished */
    fp4_sm90_pipeline pipeline; /* the same in all tasks */
} fp4_sm90_task;

/* `group_start` is the group's place among the rows of all. */
FP4_HOST_DEVICE fp4_sm90_task fp4_sm90_task_of(fp4_sm90_path path, int sides, bool tall,
                                               const fp4_group *group, fp4_sm90_place place,
                                               int group_start, const fp4_sm90_share *share)
{
    const int n_blocks = fp4_sm90_n_blocks(group->n, sides), n_block = share->n_tile << tall;
    const int k_block = share->first_stage << !tall, rows = (int)group->m - share->first_token;
    const int column = n_block * FP4_SM90_N_BLOCK >> (sides - 1);
    const int64_t n_block_bytes = fp4_sm90_n_block_bytes(path, group->k);
    fp4_sm90_task task = {share->stages, share->width < rows ? share->width : rows,
                          (int)group->n - column};
    task.weights =
        place.weights + n_block * n_block_bytes + (int64_t)k_block * FP4_SM90_UNIT_BYTES(path);
    if (tall ? n_block + 1 < n_blocks
             : k_block + 2 * share->stages <= fp4_sm90_k_blocks(path, group->k))
        task.second_unit = tall ? n_block_bytes : FP4_SM90_UNIT_BYTES(path);
    task.tokens = place.tokens +
                  ((int64_t)k_block * (int)group->m + share->first_token) * FP4_SM90_LINE_BYTES;
    task.group_rows = (int)group->m;
    task.first_row = group_start + share->first_token;
    task.parameters =
        place.weights + n_blocks * n_block_bytes + (int64_t)n_block * FP4_SM90_PARAMETER_BYTES;
    task.output = column;
    task.part = (int16_t)share->part;
    task.parts = (int16_t)share->parts;
    return task;
}

/* How many of the last tiles the device's scheduler cuts along K, and into how many parts. No more
 * than twice as many parts as blocks result. */
typedef struct {
    int tiles, parts;
} fp4_sm90_tail;

/* Tiles that are all `alike` end in rounds, and only a last round that is not full needs cutting.
 * Others end at any time, and short last tasks keep those times close. */
FP4_HOST_DEVICE fp4_sm90_tail fp4_sm90_tail_of(int tiles, int blocks, int most_parts, bool alike)
{
    const int left = (int)((unsigned)tiles % (unsigned)blocks);
    fp4_sm90_tail tail = {alike || tiles < blocks ? left : blocks / 2, 4};
    if (tail.tiles == 0) return tail;
    if (alike || tiles < blocks) tail.parts = (int)((unsigned)blocks / (unsigned)left);
    if (tail.parts == 1 && 3 * left <= 2 * blocks && most_parts >= 6) tail.parts = 3;
    if (tail.parts > most_parts) tail.parts = most_parts;
    return tail;
}

/* Bytes of one block's partial sums. */
FP4_HOST_DEVICE int fp4_sm90_slot_bytes(fp4_sm90_tiling tiling)
{
    return (tiling.widest << tiling.tall) * FP4_SM90_N_BLOCK * (int)sizeof(float);
}

#endif
