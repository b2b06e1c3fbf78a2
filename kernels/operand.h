/* Builds operands on the host. */
#ifndef FP4_KERNELS_OPERAND_H
#define FP4_KERNELS_OPERAND_H

#include "kernels/pool.h"
#include "quant/recipe.h"

/* Starts an operand with room for `count` matrices. Free it whether or not this succeeds. */
fp4_status fp4_operand_start(fp4_operand *operand, int count, const fp4_recipe *recipe,
                             fp4_error *err);

/* Adds a matrix of bf16. Without `values`, it follows the one before in the operand's data. */
void fp4_operand_add(fp4_operand *operand, const void *values, int64_t rows, int64_t k,
                     int64_t stride);

/* Starts an operand with the bf16 matrices of another, under a recipe of its own. */
fp4_status fp4_operand_start_as(fp4_operand *operand, const fp4_operand *other,
                                const fp4_recipe *recipe, fp4_error *err);

/* Puts the table of extents on the device, if there is one. */
fp4_status fp4_operand_upload(fp4_operand *operand, fp4_pool *pool, fp4_error *err);

/* Gives an operand of one matrix other rows, and no more than it had. */
void fp4_operand_resize(fp4_operand *operand, int64_t rows, int64_t stride);

/* The memory for what a scan finds, and that memory put to use. */
int64_t fp4_scan_bytes(const fp4_operand *operand);
void fp4_operand_bind_scan(fp4_operand *operand, uint8_t *memory);

/* Makes `to` the shape that `from` has once it is converted, with K padded for the rotation. */
fp4_status fp4_operand_start_converted(fp4_operand *to, const fp4_operand *from, int hadamard,
                                       fp4_error *err);

/* Gives it its data. It shares the scan's findings with `from`. */
void fp4_operand_bind_converted(fp4_operand *to, const fp4_operand *from, uint8_t *data);

/* The size of a converted operand's data. */
int64_t fp4_converted_bytes(const fp4_operand *operand);

void fp4_operand_free(fp4_operand *operand);

#endif
