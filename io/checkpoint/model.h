/* The blocks of the model in a checkpoint, from which `fp4run init` writes a job. They are found by
 * the names of their tensors. */
#ifndef FP4_IO_CHECKPOINT_MODEL_H
#define FP4_IO_CHECKPOINT_MODEL_H

#include "io/arena.h"
#include "io/checkpoint/naming.h"

/* A weight of a block. For experts with tensors of their own, it stands for all of theirs. */
typedef struct {
    /* Names after that of the layer, as a job spells them. NULL where there is none. */
    const char *name, *bias;
    fp4_stored stored;
    int64_t k;
    bool has_input_scale, has_pre_quant_scale;
} fp4_model_weight;

/* A feed-forward block, or a linear layer of attention, whose one weight counts as a `down`. */
typedef struct {
    int layer;
    const char *linear; /* a linear layer's name in a job; NULL for a feed-forward block */
    fp4_ffn_kind kind;
    fp4_model_weight weights[FP4_PROJ_COUNT];
    bool transposed;
    const char *captured; /* the subgroup of "/layers/I" in which `fp4run capture` records it */
    bool has_middle, has_topk_weights, has_calibration; /* whether that has these */
} fp4_model_block;

static inline bool fp4_is_routed(const fp4_model_block *block)
{
    return block->kind >= FP4_FFN_PER_EXPERT;
}

/* Matrices or large vectors that belong to no block, and whose names differ only in numbers. */
typedef struct {
    const char *name; /* with * for each number, if there are several */
    const fp4_safetensor *first;
    int count;
    double bytes;
} fp4_left_out;

/* How often something happened, and the reason for the first time. */
typedef struct {
    int count;
    fp4_error first;
} fp4_mishap;

typedef struct {
    fp4_arena arena;
    fp4_source *weights, *activations; /* `activations` is NULL if none were captured */
    fp4_model_config model;            /* with the sizes that config.json left out filled in */
    const char *prefix;                /* such as "model.layers." */
    fp4_model_block *blocks;
    int block_count;
    bool has_feed_forward;
    /* The recipe for the inputs of MXFP4 weights; NULL if config.json's differ or are unknown. */
    const char *mxfp4_inputs;
    bool *used;             /* for each of the checkpoint's entries, whether a block uses it */
    fp4_left_out *left_out; /* ends with a NULL name */
    fp4_mishap unrecorded;  /* a block was left out, because no input was captured for it */
    fp4_mishap unread;      /* a linear layer was left out, because its weight cannot be read */
    fp4_mishap unjoined;    /* modules that a server fuses had to get layers of their own */
} fp4_model_layout;

/* Finds the blocks of the checkpoint in `folder`. `activations` is the path of captured
 * activations, or NULL. The caller frees the layout whatever the status. */
fp4_status fp4_layout_read(fp4_model_layout *layout, const char *folder, const char *activations,
                           fp4_error *err);
void fp4_layout_free(fp4_model_layout *layout);

/* --- The steps of fp4_layout_read(). Each adds the blocks of one layer. */

fp4_status fp4_add_attention(fp4_model_layout *layout, int layer, fp4_error *err);
fp4_status fp4_add_feed_forward(fp4_model_layout *layout, int layer, fp4_error *err);

#endif
