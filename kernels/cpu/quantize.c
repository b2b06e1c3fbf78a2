/* The CPU's quantizer for the plain recipes, and its scan of a row. A row goes by in spans, one
 * short loop for each step, since that is the form that compilers turn into vector code. */
#include "kernels/converted.h"
#include "kernels/cpu/cpu.h"

enum { SPAN = 512, MOST_BLOCKS = SPAN / FP4_NVFP4_BLOCK };

typedef struct {
    uint8_t codes[SPAN / 2], scales[MOST_BLOCKS];
} quantized_span;

/* The span that begins at `first`: in place, or padded with zeros in `spare` at the row's end. */
static inline const fp4_bf16 *span_at(const fp4_bf16 *row, int64_t k, int64_t first,
                                      fp4_bf16 spare[SPAN])
{
    if (k - first >= SPAN) return row + first;
    memset(spare, 0, SPAN * sizeof *spare);
    return memcpy(spare, row + first, (k - first) * sizeof *spare);
}

FP4_HOST_DEVICE void halve(const int16_t *restrict from, int16_t *restrict to, int count)
{
    for (int64_t i = 0; i < count; i++) {
        const int16_t even = from[2 * i], odd = from[2 * i + 1];
        to[i] = (int16_t)(even > odd ? even : odd);
    }
}

/* Maxima of neighbouring pairs, again and again: unlike a loop for each block, it fills vectors. */
FP4_HOST_DEVICE void block_maxima(fp4_format format, const fp4_bf16 *span, int16_t *maxima)
{
    int16_t a[SPAN], b[SPAN / 2];
    for (int i = 0; i < SPAN; i++) a[i] = (int16_t)(span[i] & FP4_BF16_MAGNITUDE);
    halve(a, b, SPAN / 2);
    halve(b, a, SPAN / 4);
    halve(a, b, SPAN / 8);
    halve(b, format == FP4_NVFP4 ? maxima : a, SPAN / 16);
    if (format == FP4_MXFP4) halve(a, maxima, SPAN / 32);
}

FP4_VECTORIZED fp4_range fp4_cpu_scan_row(const fp4_bf16 *row, int64_t k)
{
    uint16_t largest = 0, least_less_one = UINT16_MAX - 1; /* a zero wraps round, and never wins */
    for (int64_t first = 0; first < k; first += SPAN) {
        fp4_bf16 spare[SPAN];
        int16_t maxima[MOST_BLOCKS];
        block_maxima(FP4_MXFP4, span_at(row, k, first, spare), maxima);
        for (int b = 0; b < SPAN / FP4_MXFP4_BLOCK; b++) {
            const uint16_t amax = (uint16_t)maxima[b], less_one = (uint16_t)(amax - 1);
            largest = amax > largest ? amax : largest;
            least_less_one = less_one < least_less_one ? less_one : least_less_one;
        }
    }
    return fp4_row_range(largest, least_less_one + 1U);
}

/* For each scale byte, the largest magnitudes, as bf16 bits, that stay below codes 1 to 7; and in
 * front of them the largest that loses its sign. Comparing 16-bit numbers is quicker than dividing.
 */
typedef struct {
    float tensor_scale;
    int16_t limits[256][8];
} code_table;

static bool stays_below(fp4_format format, int bits, float step, uint32_t code)
{
    const uint32_t got = fp4_encode(format, -fp4_from_bf16(bits), step);
    return code ? got % 8 < code : got < 8;
}

static void fill_table(fp4_format format, const fp4_matrix *matrix, code_table *table)
{
    table->tensor_scale = matrix->scaling->tensor.decode;
    for (uint32_t byte = 0; byte <= (format == FP4_NVFP4 ? 0x7E : 0xFE); byte++) {
        const float step = fp4_block_step(format, byte, table->tensor_scale);
        const float unit = fp4_scale_value(format, byte) * table->tensor_scale;
        for (uint32_t code = 0; code < 8; code++) {
            const float vanishing = format == FP4_NVFP4 ? 0x1p-149f : 0;
            const float middle =
                code ? (fp4_from_e2m1(code) + fp4_from_e2m1(code - 1)) / 2 : vanishing;
            int bits = (int)fp4_min(fp4_to_bf16(middle * unit) + 2, FP4_BF16_INF - 1);
            while (bits >= 0 && !stays_below(format, bits, step, code)) bits--;
            table->limits[byte][code] = (int16_t)bits;
        }
    }
}

FP4_HOST_DEVICE void quantize_span_as(fp4_format format, const fp4_bf16 *restrict span,
                                      const code_table *restrict table,
                                      quantized_span *restrict out)
{
    const int size = fp4_block_size(format);
    int16_t maxima[MOST_BLOCKS], codes[SPAN];
    uint32_t scales[MOST_BLOCKS];
    block_maxima(format, span, maxima);
    for (int b = 0; b < SPAN / size; b++)
        scales[b] =
            fp4_block_scale(format, fp4_from_bf16((uint32_t)maxima[b]), table->tensor_scale);
    for (int b = 0; b < SPAN / size; b++) {
        const int16_t *limit = table->limits[scales[b]];
        out->scales[b] = (uint8_t)scales[b];
#pragma omp simd
        for (int i = b * size; i < (b + 1) * size; i++) {
            const int16_t x = (int16_t)(span[i] & FP4_BF16_MAGNITUDE);
            codes[i] = (int16_t)((x > limit[1]) + (x > limit[2]) + (x > limit[3]) + (x > limit[4]) +
                                 (x > limit[5]) + (x > limit[6]) + (x > limit[7]) +
                                 (x > limit[0] ? span[i] >> 12 & 8 : 0));
        }
    }
    for (int64_t i = 0; i < SPAN / 2; i++)
        out->codes[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
}

FP4_VECTORIZED static void quantize_span(fp4_format format, const fp4_bf16 *span,
                                         const code_table *table, quantized_span *out)
{
    if (format == FP4_NVFP4)
        quantize_span_as(FP4_NVFP4, span, table, out);
    else
        quantize_span_as(FP4_MXFP4, span, table, out);
}

static void quantize_row(fp4_format format, const fp4_bf16 *values, int64_t k,
                         const code_table *table, uint8_t *codes, uint8_t *scales)
{
    for (int64_t first = 0; first < k; first += SPAN) {
        const int64_t blocks = fp4_row_blocks(format, fp4_min(SPAN, k - first));
        fp4_bf16 spare[SPAN];
        quantized_span span;
        quantize_span(format, span_at(values, k, first, spare), table, &span);
        codes = mempcpy(codes, span.codes, fp4_code_bytes(format, blocks));
        scales = mempcpy(scales, span.scales, blocks);
    }
}

void fp4_cpu_quantize_plainly(fp4_queue *queue, const fp4_matrix *from, const fp4_matrix *to)
{
    const fp4_format format = to->format;
    const int64_t blocks = fp4_row_blocks(format, to->k);
    code_table table;
    fill_table(format, to, &table);
#pragma omp parallel for num_threads(fp4_cpu_threads(queue, to->rows * to->k))
    for (int64_t row = 0; row < to->rows; row++)
        quantize_row(format, from->values + row * from->stride, from->k, &table,
                     to->codes + fp4_code_bytes(format, row * blocks), to->scales + row * blocks);
}
