/* The small operations round a product. Each is a function of a row and a column, written once,
 * which a back end's map() calls for every element. Pointers are to device memory. */
#ifndef FP4_KERNELS_ELEMENTWISE_H
#define FP4_KERNELS_ELEMENTWISE_H

#include "quant/epilogue.h"

typedef enum {
    FP4_STEP_GATHER,
    FP4_STEP_REARRANGE,
    FP4_STEP_FINISH,
    FP4_STEP_COMBINE,
    FP4_STEP_COLUMN_MAXIMA,
} fp4_step_kind;

typedef struct {
    fp4_step_kind kind;
    int64_t rows, columns; /* of what is written */
    void *to;
    const void *from;
    fp4_type type; /* that FINISH and COMBINE write */
    union {
        const int64_t *source_rows; /* GATHER, of bf16 */
        struct {
            int64_t row_stride, column_stride;
            bool bytes; /* otherwise bf16 */
        } rearrange;
        struct {
            const float *up; /* NULL unless the sums in `from` are a gate's */
            const float *bias, *up_bias;
            fp4_activation activation;
        } finish;
        struct {
            const int64_t *slot_rows; /* [rows][slots] rows of `from`, or -1 */
            const float *weights;     /* likewise; NULL if all are 1 */
            int64_t slots;
        } combine;
        int64_t height; /* COLUMN_MAXIMA writes one row of bf16, from this many */
    };
} fp4_step;

FP4_HOST_DEVICE float fp4_finished(const fp4_step *step, int64_t at, int64_t column)
{
    float value = ((const float *)step->from)[at];
    if (step->finish.bias) value += step->finish.bias[column];
    if (!step->finish.up) return value;
    const float up =
        step->finish.up[at] + (step->finish.up_bias ? step->finish.up_bias[column] : 0);
    const fp4_activation activation = step->finish.activation;
    return activation == FP4_SWIGLU_CLAMPED ? fp4_gated_clamped(value, up)
                                            : fp4_gated(activation, value, up);
}

FP4_HOST_DEVICE float fp4_combined(const fp4_step *step, int64_t row, int64_t column)
{
    float sum = 0;
    for (int64_t slot = row * step->combine.slots; slot < (row + 1) * step->combine.slots; slot++) {
        const int64_t from = step->combine.slot_rows[slot];
        if (from < 0) continue;
        const float weight = step->combine.weights ? step->combine.weights[slot] : 1;
        sum += weight * ((const float *)step->from)[from * step->columns + column];
    }
    return sum;
}

FP4_HOST_DEVICE void fp4_step_at(const fp4_step *step, int64_t row, int64_t column)
{
    const int64_t at = row * step->columns + column;
    const fp4_bf16 *from = (const fp4_bf16 *)step->from;
    fp4_bf16 *to = (fp4_bf16 *)step->to;
    if (step->kind == FP4_STEP_GATHER) {
        to[at] = from[step->source_rows[row] * step->columns + column];
    } else if (step->kind == FP4_STEP_REARRANGE) {
        const int64_t source =
            row * step->rearrange.row_stride + column * step->rearrange.column_stride;
        if (step->rearrange.bytes)
            ((uint8_t *)step->to)[at] = ((const uint8_t *)step->from)[source];
        else
            to[at] = from[source];
    } else if (step->kind == FP4_STEP_COLUMN_MAXIMA) {
        int64_t largest = 0;
        for (int64_t i = 0; i < step->height; i++)
            largest = fp4_max(largest, from[i * step->columns + column] & FP4_BF16_MAGNITUDE);
        to[at] = (fp4_bf16)largest;
    } else {
        const bool finishes = step->kind == FP4_STEP_FINISH;
        fp4_store(step->to, at, step->type,
                  finishes ? fp4_finished(step, at, column) : fp4_combined(step, row, column));
    }
}

#endif
