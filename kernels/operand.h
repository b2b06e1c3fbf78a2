/* Builds a problem's operands from bf16 matrices that are already on the device. */
#ifndef FP4_KERNELS_OPERAND_H
#define FP4_KERNELS_OPERAND_H

#include "kernels/pool.h"

/* Adds a matrix to an operand that starts zeroed. */
void fp4_operand_add(fp4_operand *operand, const fp4_bf16 *values, int64_t rows, int64_t k);

/* Scans every matrix and fills `ranges`. The operand then refers to memory in `pool`. */
fp4_status fp4_operand_scan(fp4_operand *operand, fp4_pool *pool, fp4_error *err);

/* What comes before and after that scan. */
fp4_status fp4_operand_place(fp4_operand *operand, fp4_pool *pool, fp4_error *err);
fp4_status fp4_operand_fetch_ranges(fp4_operand *operand, const fp4_device *device, fp4_error *err);

/* Where the first NaN or Inf of a matrix is, counted in elements; -1 if it has none. */
fp4_status fp4_matrix_find_nonfinite(const fp4_device *device, const fp4_matrix *matrix,
                                     int64_t *index, float *value, fp4_error *err);

void fp4_operand_free(fp4_operand *operand);

#endif
