/* Where a result keeps the operands of a layer. */
#ifndef FP4_IO_EXPORT_SAVED_H
#define FP4_IO_EXPORT_SAVED_H

#include "io/export/export.h"

/* The path of the operand in `role`: its group's own if `group` is not negative, and otherwise the
 * layer's. The caller frees it. */
char *fp4_operand_path(const fp4_result_row *row, const char *role, int64_t group);

/* Reads the "amax" or the "tensor_scale" of an operand's `index`-th matrix. An operand that the
 * group has none of is the layer's. Returns NaN if the result lacks it. */
float fp4_operand_number(const fp4_export *plan, const fp4_result_row *row, const char *role,
                         int64_t group, int64_t index, const char *name);

#endif
