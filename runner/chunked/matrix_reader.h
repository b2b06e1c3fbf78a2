/* A matrix as kernels see it, [rows][k], of which any rows can be read into host memory. */
#ifndef FP4_RUNNER_CHUNKED_MATRIX_READER_H
#define FP4_RUNNER_CHUNKED_MATRIX_READER_H

#include "runner/plan/plan.h"

typedef struct {
    int64_t rows, k;
    const fp4_bf16 *values; /* on the host; otherwise it is stored, as the rest says */
    const fp4_argument *argument;
    int tensor, within; /* its place in a stack */
    bool interleaved;
    const int64_t *source_rows; /* if not NULL, it has these rows of what is stored */
} fp4_matrix_reader;

fp4_matrix_reader fp4_matrix_reader_of(const fp4_layer_plan *layer, fp4_role role, int index);

/* Which of the stored matrix's N rows one of the matrix's is. They differ in a fused tensor. */
int64_t fp4_matrix_stored_row(const fp4_matrix_reader *reader, int64_t row);

/* No other thread may use HDF5 meanwhile. */
fp4_status fp4_matrix_read_rows(const fp4_matrix_reader *reader, int64_t first, int64_t count,
                                int threads, fp4_bf16 *out, fp4_error *err);

#endif
