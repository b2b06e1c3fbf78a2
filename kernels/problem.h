/* The one problem type that reaches the kernels. Plain, batched, grouped, dual and grouped dual
 * products are all a list of groups. "Device" memory is the back end's, on the CPU too. */
#ifndef FP4_KERNELS_PROBLEM_H
#define FP4_KERNELS_PROBLEM_H

#include "quant/epilogue.h"
#include "quant/rules.h"

/* Groups index a launch's second grid dimension, two matrices each. */
enum { FP4_MAX_GROUPS = 32767 };

/* What a scan learns of a matrix. */
typedef struct {
    uint32_t amax;   /* bf16 bits; FP4_BF16_INF or more if some value is not finite */
    uint32_t spread; /* the most binades between a row's MXFP4 scales; zero blocks don't count */
} fp4_range;

/* Values that share one tensor scale. The pointers are to device memory. */
typedef struct {
    const fp4_bf16 *values; /* [rows][k] */
    int64_t rows, k;
    fp4_range *range;                      /* filled by the scan */
    fp4_bf16 *row_amax;                    /* [rows], likewise */
    int64_t first_block[FP4_FORMAT_COUNT]; /* blocks in the operand's matrices before this one */
    int64_t first_row;                     /* and rows */

    /* Only in a matrix that kernels/conversion.h made. It has `values`, or codes and scales. */
    bool converted;
    uint8_t *codes, *scales;
    fp4_format format;
    fp4_tensor_scales tensor;
    float factor; /* that sums are multiplied by; see fp4_late_factor() */
} fp4_matrix;

/* All of a problem's inputs, or all of its weights. In the canonical layout an operand is every
 * matrix's codes, then every matrix's scales, each as quant/reference.h lays out a row. */
typedef struct {
    int count;
    fp4_matrix *matrices;        /* on the host */
    fp4_range *ranges;           /* on the host */
    const fp4_matrix *on_device; /* a copy of `matrices` */
    int64_t rows, most_rows;
    int64_t blocks[FP4_FORMAT_COUNT];
} fp4_operand;

/* output[m][n] = input[m][k] * weight[n][k]^T. Any of the sizes may be zero. */
typedef struct {
    int64_t m, n, k;
    int input;         /* which input matrix */
    int64_t first_row; /* of that matrix */
    int64_t output;    /* elements of the output before this group's */
} fp4_group;

typedef struct {
    int group_count;
    const fp4_group *groups;
    int sides; /* 1, or 2 for act(gate) * up */
    fp4_operand inputs;
    fp4_operand weights; /* every group's first side, then every group's second */
    fp4_format format;
    fp4_activation activation;
    fp4_type output_type;
} fp4_problem;

/* Whether it is quantized already. Otherwise a kernel does that, by its format's plain recipe. */
static inline bool fp4_is_converted(const fp4_operand *operand)
{
    return operand->count > 0 && operand->matrices[0].converted;
}

/* Whether a matrix's largest magnitude lies outside 2^-40 to 2^40. Within that, the product of two
 * tensor scales, or of two matrices' largest block scales, is a normal number in fp32. */
static inline bool fp4_is_extreme(const fp4_operand *operand)
{
    for (int i = 0; i < operand->count; i++) {
        const float amax = fp4_from_bf16(operand->ranges[i].amax);
        if (amax != 0 && !(amax >= 0x1p-40f && amax <= 0x1p40f)) return true;
    }
    return false;
}

FP4_HOST_DEVICE int64_t fp4_code_bytes(fp4_format format, int64_t blocks)
{
    return blocks * (fp4_block_size(format) / 2);
}

/* Where a row's codes begin in its operand's canonical layout. */
FP4_HOST_DEVICE int64_t fp4_codes_at(fp4_format format, const fp4_matrix *matrix, int64_t row)
{
    return fp4_code_bytes(format,
                          matrix->first_block[format] + row * fp4_row_blocks(format, matrix->k));
}

FP4_HOST_DEVICE int64_t fp4_scales_at(fp4_format format, const fp4_operand *operand,
                                      const fp4_matrix *matrix, int64_t row)
{
    return fp4_code_bytes(format, operand->blocks[format]) + matrix->first_block[format] +
           row * fp4_row_blocks(format, matrix->k);
}

/* A matrix as a kernel reads it. `quantized` is where the kernel has put its operand in the
 * canonical layout, or NULL if it multiplies whatever it is given. */
FP4_HOST_DEVICE fp4_matrix fp4_as_read(fp4_matrix matrix, const fp4_operand *operand,
                                       fp4_format format, uint8_t *quantized)
{
    if (matrix.converted) return matrix;
    matrix.factor = quantized ? fp4_late_factor(format, fp4_from_bf16(matrix.range->amax)) : 1;
    if (!quantized) return matrix;
    matrix.format = format;
    matrix.codes = quantized + fp4_codes_at(format, &matrix, 0);
    matrix.scales = quantized + fp4_scales_at(format, operand, &matrix, 0);
    return matrix;
}

static inline int64_t fp4_canonical_bytes(fp4_format format, const fp4_operand *operand)
{
    return fp4_code_bytes(format, operand->blocks[format]) + operand->blocks[format];
}

FP4_HOST_DEVICE int fp4_weight_index(const fp4_problem *problem, int group, int side)
{
    return side * problem->group_count + group;
}

static inline int64_t fp4_output_count(const fp4_problem *problem)
{
    if (problem->group_count == 0) return 0;
    const fp4_group *last = &problem->groups[problem->group_count - 1];
    return last->output + last->m * last->n;
}

static inline int64_t fp4_output_bytes(const fp4_problem *problem)
{
    return fp4_output_count(problem) * fp4_type_size(problem->output_type);
}

#endif
