/* A tensor's shape. */
#ifndef FP4_IO_DIMS_H
#define FP4_IO_DIMS_H

#include "quant/number.h"

enum { FP4_MAX_RANK = 8 };

typedef struct {
    int rank;
    int64_t size[FP4_MAX_RANK];
} fp4_dims;

/* Returned by value, so that it can stand in an argument list. */
typedef struct {
    char text[FP4_MAX_RANK * 22 + 2];
} fp4_dims_text;

/* Whether the sizes that are not zero multiply to FP4_MAX_ELEMENTS or less. */
bool fp4_dims_fit(const fp4_dims *dims);

int64_t fp4_dims_count(const fp4_dims *dims);

/* These view a shape of rank 1 or more as a matrix: its last size is the number of columns, and the
 * product of the others is the number of rows. */
int64_t fp4_dims_columns(const fp4_dims *dims);
int64_t fp4_dims_rows(const fp4_dims *dims);

/* The same shape with another last size. */
fp4_dims fp4_dims_with_columns(fp4_dims dims, int64_t columns);

/* Converts a flat row-major index into an index for each dimension. */
fp4_dims fp4_dims_locate(const fp4_dims *dims, int64_t flat);

/* Formats a shape as "[8, 4096]". */
fp4_dims_text fp4_dims_format(const fp4_dims *dims);

/* Formats a shape as "8x4096". */
fp4_dims_text fp4_dims_spell(const fp4_dims *dims);

/* Reads "8x4096". False if the text is no such shape, or the shape does not fit. */
bool fp4_dims_parse(const char *text, fp4_dims *dims);

#endif
