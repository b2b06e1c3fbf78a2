/* The families of models, and the settings in a config.json that a job depends on. */
#ifndef FP4_IO_CHECKPOINT_FAMILY_H
#define FP4_IO_CHECKPOINT_FAMILY_H

#include "io/checkpoint/checkpoint.h"

/* How a family differs from Llama or Qwen. */
typedef enum {
    /* Its activation is GELU unless config.json names another. */
    FP4_GELU = 1 << 0,
    /* Its activation is swiglu_clamped, whatever config.json names. */
    FP4_CLAMPED = 1 << 1,
    /* It clamps gate and up to `swiglu_limit` before SiLU, which no activation of ours does. */
    FP4_LIMITED = 1 << 2,
    /* The router's weight multiplies an expert's input, not its output. */
    FP4_WEIGHS_INPUT = 1 << 3,

    /* In a fused tensor, rows of gate and up alternate. Otherwise the gate's all come first. */
    FP4_ALTERNATING = 1 << 4,
    /* Stacked experts are [E, K, N], unless they are in FP4. */
    FP4_TRANSPOSED = 1 << 5,
    /* They may be stored either way, and transformers tells which by their shapes. */
    FP4_EITHER_WAY = 1 << 6,

    /* Loaders call an expert's gate, up and down w1, w3 and w2. */
    FP4_NUMBERED = 1 << 7,
    /* transformers reads its experts only stacked, and so never packed. */
    FP4_ONLY_STACKED = 1 << 8,
    /* In a quantized model, loaders want even the bf16 experts one by one. */
    FP4_NEVER_STACKED = 1 << 9,
    /* Loaders read its packed experts only in its own MXFP4 format. */
    FP4_OWN_MXFP4 = 1 << 10,
} fp4_family_trait;

typedef struct {
    const char *type; /* its `model_type`, without "_text" */
    unsigned traits;
    int top_k; /* the experts for each token, if config.json leaves that to the default */
} fp4_family;

/* The family of a model or, in a multimodal wrapper, of its language model. NULL if unknown. */
const fp4_family *fp4_family_of(const json_t *config);

static inline bool fp4_family_has(const fp4_family *family, fp4_family_trait trait)
{
    return family && (family->traits & trait);
}

/* A size is 0 if config.json leaves it out. */
typedef struct {
    char type[64];
    const fp4_family *family;
    const char *activation; /* as a job spells it */
    int layers, hidden, experts, top_k;
} fp4_model_config;

fp4_status fp4_read_model_config(const json_t *config, fp4_model_config *model, fp4_error *err);

#endif
