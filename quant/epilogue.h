/* What happens to a sum before it is stored, in fp32, for C, CUDA and HIP. */
#ifndef FP4_QUANT_EPILOGUE_H
#define FP4_QUANT_EPILOGUE_H

#include "quant/number.h"

/* sum * a * b, in whichever order keeps the intermediate within fp32's range. */
FP4_HOST_DEVICE float fp4_apply_factors(float sum, float a, float b)
{
    const float both = a * b;
    if (both >= 0x1p-126f && both <= 0x1p127f) return sum * both;
    return (both < 1) == (a < b) ? sum * b * a : sum * a * b;
}

/* SiLU and GELU are x * sigmoid(z), since 1 + tanh(u) = 2 sigmoid(2u). This is z. */
FP4_HOST_DEVICE float fp4_sigmoid_argument(fp4_activation activation, float x)
{
    return activation == FP4_SILU ? x : x * (1.5957691216f + 0.0713548163f * x * x);
}

/* act(gate) * up is gate * sigmoid(argument) * up, of these. */
typedef struct {
    float gate, argument, up;
} fp4_gating;

/* The comparisons keep a NaN, which fminf() would drop. */
FP4_HOST_DEVICE fp4_gating fp4_gating_of(fp4_activation activation, float gate, float up)
{
    const float low_gate = gate > 7 ? 7 : gate, low_up = up > 7 ? 7 : up < -7 ? -7 : up;
    const fp4_gating plain = {gate, fp4_sigmoid_argument(activation, gate), up},
                     clamped = {low_gate, 1.702f * low_gate, low_up + 1};
    return activation == FP4_SWIGLU_CLAMPED ? clamped : plain;
}

FP4_HOST_DEVICE float fp4_gated(fp4_activation activation, float gate, float up)
{
    const fp4_gating terms = fp4_gating_of(activation, gate, up);
    return terms.gate / (1.0f + expf(-terms.argument)) * terms.up;
}

#endif
