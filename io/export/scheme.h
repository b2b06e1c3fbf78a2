/* The ways in which loaders can run a layer, and their spelling in compressed-tensors. */
#ifndef FP4_IO_EXPORT_SCHEME_H
#define FP4_IO_EXPORT_SCHEME_H

#include <jansson.h>

#include "io/result/tables.h"
#include "quant/recipe.h"

/* How one operand is quantized. */
typedef enum {
    FP4_CODING_BF16,
    FP4_CODING_NVFP4,
    FP4_CODING_MXFP4,
    FP4_CODING_FP8,     /* with one scale */
    FP4_CODING_FP8_ROW, /* with one for each row */
} fp4_coding;

/* A zeroed scheme leaves a layer in bf16. */
typedef struct {
    fp4_coding weights, inputs;
    bool static_inputs; /* the checkpoint holds a scale for them */
    int hadamard;
    const fp4_recipe *recipe; /* of the weights */
} fp4_scheme;

/* The scheme of a row's recipe. Fails if no loader has such a scheme. */
fp4_status fp4_scheme_of(const fp4_result_row *row, fp4_scheme *scheme, fp4_error *err);

/* Such as "NVFP4 W4A4". Schemes that a loader can tell apart have different names. */
typedef struct {
    char text[80];
} fp4_scheme_text;
fp4_scheme_text fp4_scheme_name(const fp4_scheme *scheme);

static inline bool fp4_coding_is_fp8(fp4_coding coding)
{
    return coding >= FP4_CODING_FP8;
}

/* The values of a row that share a scale byte; 1 where there are no such blocks. */
int fp4_coding_block(fp4_coding coding);

/* A new entry for `config_groups`, with no `targets` yet. */
json_t *fp4_scheme_json(const fp4_scheme *scheme);

#endif
