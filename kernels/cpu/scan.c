/* The CPU's scan: each row's largest magnitude, and each matrix's range. */
#include "kernels/converted.h"
#include "kernels/cpu/cpu.h"

static fp4_range scan_converted_row(const fp4_matrix *matrix, int64_t row)
{
    uint32_t largest = 0, least = UINT32_MAX;
    for (int64_t block = 0; block < fp4_row_blocks(matrix->format, matrix->k); block++) {
        const uint32_t amax = fp4_stand_in_amax(matrix, row, block);
        if (amax > largest) largest = amax;
        if (amax > 0 && amax < least) least = amax;
    }
    return fp4_row_range(largest, least);
}

static fp4_range scan_row(const fp4_matrix *matrix, int64_t row, int hadamard)
{
    if (matrix->codes) return scan_converted_row(matrix, row);
    fp4_range range = fp4_cpu_scan_row(matrix->values + row * matrix->stride, matrix->k);
    if (hadamard && !range.not_finite) range.amax = fp4_cpu_rotated_amax(matrix, row, hadamard);
    return range;
}

static void scan_part(const fp4_matrix *matrix, int part, int parts, int hadamard, fp4_range *out)
{
    fp4_range all = {0};
    for (int64_t row = matrix->rows * part / parts; row < matrix->rows * (part + 1) / parts;
         row++) {
        const fp4_range range = scan_row(matrix, row, hadamard);
        matrix->row_amax[row] = range.not_finite ? FP4_BF16_INF : range.amax;
        all = fp4_range_union(all, range);
    }
    *out = all;
}

void fp4_cpu_scan(fp4_queue *queue, const fp4_operand *operand, int hadamard)
{
    const int parts = operand->partial_count;
#pragma omp parallel for schedule(dynamic)                                                         \
    num_threads(fp4_cpu_threads(queue, operand->blocks[FP4_NVFP4] * FP4_NVFP4_BLOCK))
    for (int i = 0; i < operand->count * parts; i++) {
        const fp4_matrix matrix = fp4_matrix_at(operand, i / parts);
        scan_part(&matrix, i % parts, parts, hadamard, &operand->partials[i]);
    }
}

void fp4_cpu_reduce_scan(fp4_queue *queue, const fp4_operand *operand, bool sets, uint32_t *flags,
                         uint32_t wanted)
{
    const fp4_range *partial = operand->partials;
    for (int i = 0; i < operand->count; i++) {
        fp4_range range = {operand->partials ? 0 : fp4_to_bf16(operand->scalings[i].amax)};
        for (int part = 0; partial && part < operand->partial_count; part++)
            range = fp4_range_union(range, *partial++);
        if (sets) operand->scalings[i] = fp4_scaling_of(operand->rule, fp4_from_bf16(range.amax));
        fp4_cpu_raise(flags, fp4_range_flags(range) & wanted);
    }
}
