/* The feed-forward blocks of the model in a checkpoint, from which `fp4run init` writes a job. */
#ifndef FP4_IO_CHECKPOINT_MODEL_H
#define FP4_IO_CHECKPOINT_MODEL_H

#include "io/arena.h"
#include "io/checkpoint/checkpoint.h"
#include "quant/error.h"

/* --- The model's family and sizes, from its config.json. */

typedef struct {
    const char *type;
    const char *gate_up_order; /* of fused experts; NULL if the family has none */
    bool transposed;           /* fused experts are [E, K, N], unless they are quantized */
    const char *activation;    /* if not NULL, it overrides the one in config.json */
} fp4_model_family;

typedef struct {
    char type[64];
    const fp4_model_family *family; /* NULL if the type is unknown */
    const char *activation;         /* as a job spells it */
    int layers, hidden;
    int experts, top_k; /* 0 in a dense model */
} fp4_model_config;

fp4_status fp4_read_model_config(const char *folder, fp4_model_config *model, fp4_error *err);

/* --- The model's feed-forward blocks, which are found by the names of their tensors. */

typedef enum {
    FP4_PROJ_GATE,
    FP4_PROJ_UP,
    FP4_PROJ_GATE_UP,
    FP4_PROJ_DOWN,
    FP4_PROJ_COUNT
} fp4_projection;

/* One convention for naming a block's tensors. A full name is the layout's prefix, the layer's
 * number, a dot, the stem, and the name of the projection's weight or bias. */
typedef struct {
    const char *stem;                           /* with {g} if each expert has its own tensors */
    const char *const *weights, *const *biases; /* by fp4_projection; NULL where there is none */
    bool routed, shared; /* a shared expert is a dense block beside the routed ones */
} fp4_ffn_naming;

typedef struct {
    const fp4_ffn_naming *naming;
    int layer;
    fp4_stored stored[FP4_PROJ_COUNT];
    bool biased[FP4_PROJ_COUNT], transposed;
    bool has_middle, has_topk_weights; /* whether the captured activations include these */
} fp4_ffn;

typedef struct {
    fp4_arena arena;
    fp4_source *weights, *activations; /* `activations` is NULL if none were captured */
    fp4_model_config model;
    const char *prefix; /* such as "model.layers." */
    fp4_ffn *blocks;
    int block_count;
    int unrecorded; /* how many blocks are left out because no input was captured for them */
    bool *used;     /* for each of the checkpoint's entries, whether a block uses it */
} fp4_model_layout;

/* Finds the blocks of the checkpoint in `folder`. `activations` is the path of captured
 * activations, or NULL. The caller frees the layout whatever the status. */
fp4_status fp4_layout_read(fp4_model_layout *layout, const char *folder, const char *activations,
                           fp4_error *err);
void fp4_layout_free(fp4_model_layout *layout);

/* Whether a checkpoint entry belongs to no block, although it is a matrix or a large vector. */
bool fp4_layout_omits(const fp4_model_layout *layout, int entry);

/* Whether each expert has tensors of its own, and not a slice of stacked ones. */
bool fp4_naming_is_per_expert(const fp4_ffn_naming *naming);

/* The subgroup of "/layers/I" in which scripts/capture.py stores such a block's activations. */
const char *fp4_capture_subgroup(const fp4_ffn_naming *naming);

#endif
