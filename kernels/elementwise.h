/* Small operations that are not worth a kernel each. Each is a function of a row and a column,
 * written once, which a back end's map() calls for every element. Pointers are to device memory. */
#ifndef FP4_KERNELS_ELEMENTWISE_H
#define FP4_KERNELS_ELEMENTWISE_H

#include "kernels/problem.h"

typedef enum {
    FP4_MAP_GATHER,        /* bf16 rows */
    FP4_MAP_REARRANGE,     /* bf16 values or bytes, by strides */
    FP4_MAP_EPILOGUE,      /* biases and activation, over all outputs as one row */
    FP4_MAP_COLUMN_MAXIMA, /* one row of bf16 */
    FP4_MAP_SIGNS,         /* an fp4_signs for each matrix (row) and sample (column) */
} fp4_map_kind;

/* Over the values of two neighbouring rows, where neither is zero. */
typedef struct {
    int32_t count, sum_of_signs, sum_of_products;
} fp4_signs;

enum { FP4_SIGN_COLUMNS = 1024 };

typedef struct {
    fp4_map_kind kind;
    int64_t rows, columns; /* of what is written */
    void *to;
    const void *from;
    union {
        struct {
            const int32_t *source_rows; /* that the rows come from; for the maxima it may be NULL */
            int64_t height;             /* of the rows that have the maxima */
        };
        struct {
            int64_t row_stride, column_stride;
            bool bytes;
        } rearrange;
        struct {
            const fp4_group *groups; /* with `from` as fp32 sums: all first sides, then second */
            int group_count, sides;
            const float *biases;
            fp4_activation activation;
            fp4_type type;
        } epilogue;
    };
    fp4_operand operand; /* the weights, for EPILOGUE and SIGNS */
} fp4_map;

FP4_HOST_DEVICE void fp4_epilogue_at(const fp4_map *map, int64_t at)
{
    const fp4_group *groups = map->epilogue.groups;
    int g = 0;
    for (int end = map->epilogue.group_count; end - g > 1;) {
        const int middle = (g + end) / 2;
        if (groups[middle].output <= at)
            g = middle;
        else
            end = middle;
    }
    float sums[2] = {0};
    for (int side = 0; side < 2 && side < map->epilogue.sides; side++) {
        const int index = fp4_weight_index(map->epilogue.group_count, g, side);
        const int64_t row =
            fp4_matrix_at(&map->operand, index).first_row + (at - groups[g].output) % groups[g].n;
        sums[side] = ((const float *)map->from)[side * map->columns + at];
        if (map->epilogue.biases) sums[side] += map->epilogue.biases[row];
    }
    if (map->epilogue.sides == 2) sums[0] = fp4_gated(map->epilogue.activation, sums[0], sums[1]);
    fp4_store(map->to, at, map->epilogue.type, sums[0]);
}

FP4_HOST_DEVICE int fp4_sign_at(const fp4_matrix *matrix, int64_t row, int64_t column)
{
    if (matrix->values) {
        const uint32_t bits = matrix->values[row * matrix->stride + column];
        return bits & FP4_BF16_MAGNITUDE ? 1 - (int)(bits >> 14 & 2) : 0;
    }
    const int64_t first = fp4_code_bytes(matrix->format, fp4_row_blocks(matrix->format, matrix->k));
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a matrix has values or codes
    const uint32_t code = matrix->codes[row * first + column / 2] >> column % 2 * 4;
    return code & 7 ? 1 - (int)(code >> 2 & 2) : 0;
}

/* Samples are spread over the matrix from its first corner to its last. */
FP4_HOST_DEVICE fp4_signs fp4_sample_signs(const fp4_matrix *matrix, int64_t sample,
                                           int64_t samples)
{
    const int64_t columns = matrix->rows > 0 ? fp4_min(matrix->k, FP4_SIGN_COLUMNS) : 0;
    const int64_t row = matrix->rows * sample / samples;
    const int64_t first = (matrix->k - columns) * sample / samples;
    fp4_signs signs = {0, 0, 0};
    for (int64_t column = first; column < first + columns; column++) {
        const int a = fp4_sign_at(matrix, row, column);
        const int b = fp4_sign_at(matrix, row + 1 < matrix->rows ? row + 1 : 0, column);
        signs.count += a * b != 0;
        signs.sum_of_signs += a * b != 0 ? a + b : 0;
        signs.sum_of_products += a * b;
    }
    return signs;
}

FP4_HOST_DEVICE void fp4_map_at(const fp4_map *map, int64_t row, int64_t column)
{
    const int64_t at = row * map->columns + column;
    const fp4_bf16 *from = (const fp4_bf16 *)map->from;
    fp4_bf16 *to = (fp4_bf16 *)map->to;
    if (map->kind == FP4_MAP_GATHER) {
        to[at] = from[map->source_rows[row] * map->columns + column];
    } else if (map->kind == FP4_MAP_REARRANGE) {
        const int64_t source =
            row * map->rearrange.row_stride + column * map->rearrange.column_stride;
        if (map->rearrange.bytes)
            ((uint8_t *)map->to)[at] = ((const uint8_t *)map->from)[source];
        else
            to[at] = from[source];
    } else if (map->kind == FP4_MAP_COLUMN_MAXIMA) {
        int64_t largest = 0;
        for (int64_t i = 0; i < map->height; i++)
            largest =
                fp4_max(largest, from[fp4_source_row(map->source_rows, i) * map->columns + column] &
                                     FP4_BF16_MAGNITUDE);
        to[at] = (fp4_bf16)largest;
    } else if (map->kind == FP4_MAP_SIGNS) {
        const fp4_matrix matrix = fp4_matrix_at(&map->operand, (int)row);
        ((fp4_signs *)map->to)[at] = fp4_sample_signs(&matrix, column, map->columns);
    } else {
        fp4_epilogue_at(map, at);
    }
}

#endif
