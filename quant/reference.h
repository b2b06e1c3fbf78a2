/* The plain reference that kernels are held to: a scalar quantizer, and every op in float64. */
#ifndef FP4_QUANT_REFERENCE_H
#define FP4_QUANT_REFERENCE_H

#include "quant/epilogue.h"
#include "quant/rules.h"

float fp4_reference_amax(const fp4_bf16 *values, int64_t count);

/* Quantizes a row of a tensor whose largest magnitude is `amax` into the canonical layout: a scale
 * byte for each block, and two codes a byte, even k in the low nibble, padded to whole blocks. */
void fp4_reference_quantize(fp4_format format, const fp4_bf16 *row, int64_t k, float amax,
                            uint8_t *codes, uint8_t *scales);

/* The k values that such a row has after quantization. */
void fp4_reference_round(fp4_format format, const fp4_bf16 *row, int64_t k, float amax,
                         double *values);

/* Likewise under a plain recipe, `fp8-token` or `none`. */
void fp4_reference_values(fp4_rule rule, const fp4_bf16 *row, int64_t k, float amax,
                          double *values);

/* One element of a product, and of the product of the operands' magnitudes. */
typedef struct {
    double value, magnitude;
} fp4_dot;

/* out[m][n] = a[m][k] * w[n][k]^T. A grouped product is this for each group. */
void fp4_reference_product(const double *a, const double *w, int64_t m, int64_t n, int64_t k,
                           fp4_dot *out);

/* act(gate) * up, which is a dual product's output. */
double fp4_reference_gated(fp4_activation activation, double gate, double up);

#endif
