/* What `fp4run init` needs to know of the model in a checkpoint. */
#ifndef FP4_IO_CHECKPOINT_MODEL_H
#define FP4_IO_CHECKPOINT_MODEL_H

#include "io/arena.h"
#include "io/checkpoint/checkpoint.h"
#include "quant/error.h"

/* --- What a checkpoint's config.json says of its feed-forward blocks. */

typedef struct {
    const char *type;
    const char *gate_up_order; /* of fused experts; NULL if it has none */
    bool transposed;           /* fused experts are [E, K, N], unless they are quantized */
    const char *activation;    /* in place of the one that config.json names */
} fp4_model_family;

typedef struct {
    char type[64];
    const fp4_model_family *family; /* NULL if the type is unknown */
    const char *activation;         /* as a job spells it */
    int layers, hidden;
    int experts, top_k; /* 0 in a dense model */
} fp4_model_config;

fp4_status fp4_read_model_config(const char *folder, fp4_model_config *model, fp4_error *err);

/* --- Finds a checkpoint's feed-forward blocks by their tensors' names. */

typedef enum {
    FP4_PROJ_GATE,
    FP4_PROJ_UP,
    FP4_PROJ_GATE_UP,
    FP4_PROJ_DOWN,
    FP4_PROJ_COUNT
} fp4_projection;

/* A tensor's name is the survey's prefix, the layer's number, a dot, the stem and a part's name. */
typedef struct {
    const char *stem;                           /* with {g} if each expert has its own tensors */
    const char *const *weights, *const *biases; /* by part; NULL for one that it lacks */
    bool routed, shared; /* a shared expert is a dense block beside the routed ones */
} fp4_ffn_naming;

typedef struct {
    const fp4_ffn_naming *naming;
    int layer;
    fp4_stored stored[FP4_PROJ_COUNT];
    bool biased[FP4_PROJ_COUNT], transposed;
    bool has_middle, has_topk_weights; /* among the activations */
} fp4_ffn;

typedef struct {
    fp4_arena arena;
    fp4_source *weights, *activations; /* the second may be NULL */
    fp4_model_config model;
    const char *prefix; /* such as "model.layers." */
    fp4_ffn *blocks;
    int block_count;
    int unrecorded; /* blocks that are left out, since the activations lack them */
    bool *used;     /* for each of the checkpoint's entries */
} fp4_model_layout;

/* `activations` may be NULL. Free the survey either way. */
fp4_status fp4_layout_read(fp4_model_layout *layout, const char *folder, const char *activations,
                           fp4_error *err);
void fp4_layout_free(fp4_model_layout *layout);

/* Whether an entry is a matrix, or as large as one, and belongs to no block. */
bool fp4_layout_omits(const fp4_model_layout *layout, int entry);

/* Whether each expert has tensors of its own, and not a slice of stacked ones. */
bool fp4_naming_is_per_expert(const fp4_ffn_naming *naming);

/* Where scripts/capture.py puts a block's activations, after "/layers/I". */
const char *fp4_capture_subgroup(const fp4_ffn_naming *naming);

#endif
