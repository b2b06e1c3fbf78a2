/* An operand: all of a GEMM's inputs, or all of its weights, as one or more matrices.
 * "Device" memory is the back end's, on the CPU too.
 *
 * The table of extents holds only sizes and offsets, and the operand itself holds the addresses. So
 * a run can point an operand at new tokens, or at another workspace, without any upload. */
#ifndef FP4_KERNELS_MATRIX_H
#define FP4_KERNELS_MATRIX_H

#include "quant/rules.h"

/* What a scan learns of some rows. A row with NaN or Inf counts only in the last field. */
typedef struct __attribute__((aligned(4))) {
    fp4_bf16 amax;
    uint8_t spread; /* the most binades between a row's MXFP4 scales; zero blocks don't count */
    uint8_t not_finite;
} fp4_range;

FP4_HOST_DEVICE fp4_range fp4_range_union(fp4_range a, fp4_range b)
{
    const fp4_range both = {a.amax > b.amax ? a.amax : b.amax,
                            a.spread > b.spread ? a.spread : b.spread,
                            (uint8_t)(a.not_finite | b.not_finite)};
    return both;
}

/* Of a row, from the bf16 bits of its largest block maximum and of its least that is not zero. */
FP4_HOST_DEVICE fp4_range fp4_row_range(uint32_t largest, uint32_t least)
{
    const fp4_range bad = {0, 0, 1},
                    good = {(fp4_bf16)largest, (uint8_t)fp4_spread(largest, least)};
    return largest >= FP4_BF16_INF ? bad : good;
}

/* Whether a largest magnitude lies outside 2^-40 to 2^40. Within that, the product of two tensor
 * scales, or of two matrices' largest block scales, is a normal number in fp32. */
FP4_HOST_DEVICE bool fp4_is_extreme(float amax)
{
    return amax != 0 && !(amax >= 0x1p-40f && amax <= 0x1p40f);
}

/* The upper half of that test, for bf16 bits. Any part of a matrix can fail it. */
FP4_HOST_DEVICE bool fp4_is_huge(uint32_t amax)
{
    return fp4_from_bf16(amax) > 0x1p40f;
}

/* A scan has a block for each part of a matrix's range. This many fill any device. */
enum { FP4_MOST_PARTIALS = 256 };

/* The size and place of one matrix, whose values share a tensor scale. */
typedef struct {
    int64_t rows, k, stride;
    int64_t values_at;                     /* bytes from the operand's data to its bf16 values */
    int64_t first_row;                     /* rows in the operand's earlier matrices */
    int64_t first_block[FP4_FORMAT_COUNT]; /* and blocks */
} fp4_extent;

/* Until it is converted, its data is bf16 values. Then, under an FP4 rule, it is in the canonical
 * layout: every matrix's codes, then every matrix's scales, each row as quant/reference.h has it.
 * Under another rule it is bf16 again, of values that still lack their scale. */
typedef struct {
    int count;
    fp4_extent first;                 /* so that a single matrix needs no table */
    fp4_extent *extents;              /* on the host, if there are several */
    const fp4_extent *device_extents; /* a copy of those */
    int64_t rows, most_rows, blocks[FP4_FORMAT_COUNT];

    fp4_rule rule;
    fp4_format format; /* if the rule is FP4 */
    bool converted;

    /* These are in device memory. */
    uint8_t *data;
    const int32_t *used_rows; /* if not NULL, how many rows of a single matrix count */
    fp4_bf16 *row_amax;       /* [rows], from the scan */
    fp4_range *partials;      /* [count][partial_count], likewise: a matrix's range in parts */
    int partial_count;
    fp4_scaling *scalings; /* [count] */
} fp4_operand;

/* One matrix with its addresses. It has `values`, or else codes and scales. */
typedef struct {
    int64_t rows, k, stride, first_row;
    fp4_bf16 *values;
    uint8_t *codes, *scales;
    fp4_bf16 *row_amax;
    const fp4_scaling *scaling;
    fp4_rule rule;
    fp4_format format;
} fp4_matrix;

FP4_HOST_DEVICE int64_t fp4_code_bytes(fp4_format format, int64_t blocks)
{
    return blocks * (fp4_block_size(format) / 2);
}

FP4_HOST_DEVICE bool fp4_has_codes(const fp4_operand *operand)
{
    return operand->converted && fp4_rule_is_fp4(operand->rule);
}

FP4_HOST_DEVICE fp4_matrix fp4_matrix_in(const fp4_operand *operand, fp4_extent extent, int index)
{
    const fp4_format format = operand->format;
    const int64_t before = format == FP4_NVFP4 ? extent.first_block[0] : extent.first_block[1];
    const int64_t all = format == FP4_NVFP4 ? operand->blocks[0] : operand->blocks[1];
    fp4_matrix matrix = {extent.rows, extent.k, extent.stride, extent.first_row};
    if (fp4_has_codes(operand)) {
        matrix.codes = operand->data + fp4_code_bytes(format, before);
        matrix.scales = operand->data + fp4_code_bytes(format, all) + before;
    } else {
        matrix.values = (fp4_bf16 *)(operand->data + extent.values_at);
    }
    matrix.row_amax = operand->row_amax + extent.first_row;
    matrix.scaling = operand->scalings + index;
    matrix.rule = operand->rule;
    matrix.format = format;
    return matrix;
}

/* For code that runs on the device. */
FP4_HOST_DEVICE fp4_matrix fp4_matrix_at(const fp4_operand *operand, int index)
{
    fp4_extent extent = operand->first;
    if (index > 0) extent = operand->device_extents[index];
    if (operand->used_rows) extent.rows = *operand->used_rows;
    return fp4_matrix_in(operand, extent, index);
}

/* These two are for the host. */
static inline fp4_extent fp4_extent_of(const fp4_operand *operand, int index)
{
    return index > 0 ? operand->extents[index] : operand->first;
}

static inline fp4_matrix fp4_host_matrix(const fp4_operand *operand, int index)
{
    return fp4_matrix_in(operand, fp4_extent_of(operand, index), index);
}

/* What a row's sums are multiplied by, once the operand is converted. NaN marks a bad row. */
FP4_HOST_DEVICE float fp4_row_factor(const fp4_matrix *matrix, int64_t row)
{
    const uint32_t amax = matrix->row_amax[row];
    if (amax >= FP4_BF16_INF) return NAN;
    return matrix->rule == FP4_RULE_FP8_TOKEN ? fp4_token_scale(fp4_from_bf16(amax))
                                              : matrix->scaling->factor;
}

#endif
