/* What a checkpoint's config.json says of its feed-forward blocks. */
#ifndef FP4_IO_CHECKPOINT_MODEL_CONFIG_H
#define FP4_IO_CHECKPOINT_MODEL_CONFIG_H

#include "quant/error.h"

typedef struct {
    const char *type;
    const char *gate_up_order; /* of fused experts; NULL if it has none */
    bool transposed;           /* fused experts are [E, K, N], unless they are quantized */
    const char *activation;    /* in place of the one that config.json names */
} fp4_family;

typedef struct {
    char type[64];
    const fp4_family *family; /* NULL if the type is unknown */
    const char *activation;   /* as a job spells it */
    int layers, hidden;
    int experts, top_k; /* 0 in a dense model */
} fp4_model;

fp4_status fp4_model_read(const char *folder, fp4_model *model, fp4_error *err);

#endif
