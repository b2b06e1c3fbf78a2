/* How the pieces of a chunked layer get to the device and back. */
#ifndef FP4_RUNNER_CHUNKED_PIECE_H
#define FP4_RUNNER_CHUNKED_PIECE_H

#include "runner/plan/plan.h"
#include "runner/run/operands.h"

/* --- A matrix as kernels see it, [rows][k], of which any rows can be read into host memory. */

typedef struct {
    int64_t rows, k;
    const fp4_bf16 *values; /* on the host; otherwise it is stored, as the rest says */
    const fp4_argument *argument;
    int tensor, within; /* its place in a stack */
    bool interleaved;
    const int64_t *source_rows; /* if not NULL, it has these rows of what is stored */
} fp4_matrix_reader;

static inline int fp4_matrix_count(const fp4_argument *argument)
{
    return argument->stacked ? argument->stacked : argument->count;
}

fp4_matrix_reader fp4_matrix_reader_of(const fp4_layer_plan *layer, fp4_role role, int index);

/* Which of the stored matrix's N rows one of the matrix's is. They differ in a fused tensor. */
int64_t fp4_matrix_stored_row(const fp4_matrix_reader *reader, int64_t row);

/* No other thread may use HDF5 meanwhile. */
fp4_status fp4_matrix_read_rows(const fp4_matrix_reader *reader, int64_t first, int64_t count,
                                int threads, fp4_bf16 *out, fp4_error *err);

/* --- Some rows of one or two matrices, on the device. */

/* Start one as {.pool.device = device}. Do not move it. */
typedef struct {
    fp4_pool pool;
    fp4_operand operand, prequantized;
    int64_t first, count; /* rows */
    fp4_conversion conversion;
    float amax[2];
} fp4_piece;

/* How many rows of weights, and of inputs, a piece of that group has at most. */
fp4_group fp4_piece_shape(const fp4_loaded *loaded, const fp4_group *group, int sides);

/* Reads and scans. FP4_STOPPED if the run is asked to stop. Close the piece either way. */
fp4_status fp4_piece_load(fp4_piece *piece, const fp4_loaded *loaded,
                          const fp4_matrix_reader *readers, int sides, int64_t first, int64_t count,
                          fp4_error *err);

/* Gives it the conversion that `whole` has for those of its matrices, tensor scales and all. */
fp4_status fp4_piece_take_scales(fp4_piece *piece, const fp4_conversion *whole,
                                 const fp4_matrix_reader *readers, const int *matrices,
                                 fp4_error *err);

/* Adds its bytes to the whole's result, if that has room for them, and its errors to `rows`, which
 * are the whole's, unless that is NULL. */
fp4_status fp4_piece_write_back(fp4_piece *piece, const fp4_conversion *whole, const int *matrices,
                                fp4_errors *rows, fp4_error *err);

void fp4_piece_close(fp4_piece *piece);

#endif
