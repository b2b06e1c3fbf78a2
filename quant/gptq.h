/* The arithmetic of GPTQ that all back ends share. docs/recipes.md has the method. */
#ifndef FP4_QUANT_GPTQ_H
#define FP4_QUANT_GPTQ_H

#include "quant/block.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A step is an NVFP4 block. The errors of a panel go to all later places in one product. */
enum { FP4_GPTQ_STEP = FP4_NVFP4_BLOCK, FP4_GPTQ_PANEL = 128, FP4_GPTQ_TRIALS = 12 };

/* With the columns in this order, the damped Hessian is L D L^T, where L has a unit diagonal. A row
 * of errors e then costs the sum over j of D[j] (e[j] + sum over i > j of e[i] L[i][j])^2. So the
 * places are rounded from the last to the first, and no inverse is needed. */
typedef struct {
    int k;           /* padded to whole blocks */
    int *columns;    /* [k]: the column at each place */
    float *feedback; /* [k][k]: L, below the diagonal */
    float *cost;     /* [k]: D */
} fp4_hessian;

/* A power of two that brings the tokens near 1, so that their squares stay within fp32. */
FP4_HOST_DEVICE float fp4_gptq_token_scale(fp4_bf16 amax)
{
    return fp4_from_e8m0(254 - (uint32_t)fp4_min(amax >> 7, 253));
}

/* The nearest value of E2M1. */
FP4_HOST_DEVICE float fp4_gptq_level(float x)
{
    const float size = fabsf(x) < 6 ? fabsf(x) : 6;
    const float carry = size < 2 ? 0x1p22f : size < 4 ? 0x1p23f : 0x1p24f;
    return copysignf(size + carry - carry, x);
}

FP4_HOST_DEVICE uint32_t fp4_gptq_code(float level)
{
    return (uint32_t)(level < 0) << 3 | fp4_to_e2m1_magnitude(level);
}

/* The scale bytes that NVFP4 tries: the plain one, which keeps a tie, then 1, -1, 2, -2, 3, -3 and
 * 4 to 8 from it. The last is twice the scale. */
FP4_HOST_DEVICE int fp4_gptq_tried_scale(int plain, int trial)
{
    const int offset = trial > 6 ? trial - 3 : trial % 2 ? (trial + 1) / 2 : -trial / 2;
    return (int)fp4_max(fp4_min(plain + offset, 0x7E), 1);
}

/* An MXFP4 scale over the largest of its row. MXFP4 keeps its plain scales: a search lowers each
 * layer's error, and raises the model's. */
FP4_HOST_DEVICE float fp4_gptq_mxfp4_unit(int byte, int top_byte)
{
    return fp4_from_e8m0((uint32_t)fp4_max(127 - (top_byte - byte), 1));
}

/* The Hessian is multiplied by `norm`, and its diagonal then gets `damping` added. */
typedef struct {
    float norm, damping; /* 0 if there is nothing to factor */
    uint32_t fallbacks;  /* what the tokens lack, as FP4_FIT_ bits */
} fp4_gptq_survey;

/* `energy` is the Hessian's diagonal, for tokens of [rows][k], padded to whole blocks. `columns`
 * gets their order, by rising energy. */
fp4_gptq_survey fp4_gptq_order(const float *energy, int64_t rows, int64_t k, fp4_format format,
                               int *columns);

#ifdef __cplusplus
}
#endif
#endif
