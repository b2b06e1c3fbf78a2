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

/* act(gate) * up. The comparisons keep a NaN, which fminf() would drop. */
FP4_HOST_DEVICE float fp4_gated(fp4_activation activation, float gate, float up)
{
    if (activation != FP4_SWIGLU_CLAMPED)
        return gate / (1.0f + expf(-fp4_sigmoid_argument(activation, gate))) * up;
    gate = gate > 7 ? 7 : gate;
    up = up > 7 ? 7 : up < -7 ? -7 : up;
    return gate / (1.0f + expf(-1.702f * gate)) * (up + 1);
}

#endif
