#include "quant/reference.h"

float fp4_reference_amax(const fp4_bf16 *values, int64_t count)
{
    int largest = 0;
    for (int64_t i = 0; i < count; i++) {
        const int magnitude = values[i] & FP4_BF16_MAGNITUDE;
        if (magnitude > largest) largest = magnitude;
    }
    return fp4_from_bf16((uint32_t)largest);
}

/* Gives the scale byte and a code for each of the block's places, of which `count` are real. */
static uint8_t quantize_block(fp4_format format, const fp4_bf16 *block, int64_t count,
                              float tensor_scale, uint8_t codes[FP4_MXFP4_BLOCK])
{
    const uint32_t scale = fp4_block_scale(format, fp4_reference_amax(block, count), tensor_scale);
    const float step = fp4_block_step(format, scale, tensor_scale);
    memset(codes, 0, FP4_MXFP4_BLOCK);
    for (int i = 0; i < count; i++)
        codes[i] = (uint8_t)fp4_encode(format, fp4_from_bf16(block[i]), step);
    return (uint8_t)scale;
}

void fp4_reference_quantize(fp4_format format, const fp4_bf16 *row, int64_t k, float amax,
                            uint8_t *codes, uint8_t *scales)
{
    const int size = fp4_block_size(format);
    const float tensor_scale = fp4_tensor_scale(format, amax);
    for (int64_t first = 0; first < k; first += size) {
        uint8_t block[FP4_MXFP4_BLOCK];
        const int64_t count = fp4_min(size, k - first);
        *scales++ = quantize_block(format, row + first, count, tensor_scale, block);
        for (int i = 0; i < size; i += 2) *codes++ = (uint8_t)(block[i] | block[i + 1] << 4);
    }
}

void fp4_reference_round(fp4_format format, const fp4_bf16 *row, int64_t k, float amax,
                         double *values)
{
    const int size = fp4_block_size(format);
    const float tensor_scale = fp4_tensor_scale(format, amax);
    for (int64_t first = 0; first < k; first += size) {
        uint8_t block[FP4_MXFP4_BLOCK];
        const int64_t count = fp4_min(size, k - first);
        const uint8_t scale = quantize_block(format, row + first, count, tensor_scale, block);
        for (int i = 0; i < count; i++)
            values[first + i] = fp4_decode(format, block[i], scale, tensor_scale);
    }
}

static void round_to_fp8(const fp4_bf16 *row, int64_t k, double *values)
{
    const float amax = fp4_reference_amax(row, k), scale = amax > 0 ? amax / 448 : 1;
    for (int64_t i = 0; i < k; i++) {
        const float x = fp4_from_bf16(row[i]);
        values[i] = copysign((double)fp4_from_e4m3(fp4_to_e4m3(x / scale)) * scale, x);
    }
}

static fp4_dot dot(const double *a, const double *w, int64_t k)
{
    double value = 0, magnitude = 0;
#pragma omp simd reduction(+ : value, magnitude) simdlen(8)
    for (int64_t i = 0; i < k; i++) {
        value += a[i] * w[i];
        magnitude += fabs(a[i] * w[i]);
    }
    return (fp4_dot){value, magnitude};
}

void fp4_reference_values(fp4_rule rule, const fp4_bf16 *row, int64_t k, float amax, double *values)
{
    if (fp4_rule_is_plain(rule))
        fp4_reference_round((fp4_format)rule, row, k, amax, values);
    else if (rule == FP4_RULE_FP8_TOKEN)
        round_to_fp8(row, k, values);
    else
        for (int64_t i = 0; i < k; i++) values[i] = fp4_from_bf16(row[i]);
}

void fp4_reference_product(const double *a, const double *w, int64_t m, int64_t n, int64_t k,
                           fp4_dot *out)
{
    enum { BAND = 8 }; /* rows of w that stay in cache while all of a goes by */
#pragma omp parallel for schedule(dynamic) if (m * n * k > 1 << 22)
    for (int64_t first = 0; first < n; first += BAND)
        for (int64_t i = 0; i < m; i++)
            for (int64_t j = first; j < fp4_min(first + BAND, n); j++)
                out[i * n + j] = dot(a + i * k, w + j * k, k);
}

double fp4_reference_gated(fp4_activation activation, double gate, double up)
{
    if (activation == FP4_SILU) return gate / (1 + exp(-gate)) * up;
    if (activation == FP4_GELU_TANH)
        return 0.5 * gate * (1 + tanh(sqrt(2 / M_PI) * (gate + 0.044715 * pow(gate, 3)))) * up;
    gate = fmin(gate, 7);
    return gate / (1 + exp(-1.702 * gate)) * (fmin(fmax(up, -7), 7) + 1);
}
