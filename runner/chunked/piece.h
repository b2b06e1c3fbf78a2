/* Some rows of a layer's matrices, on the device. */
#ifndef FP4_RUNNER_CHUNKED_PIECE_H
#define FP4_RUNNER_CHUNKED_PIECE_H

#include "runner/chunked/matrix_reader.h"
#include "runner/run/maxima.h"

/* Set the first four fields. Close it whatever happens. */
typedef struct {
    const fp4_loaded_operand *whole;
    fp4_part part;
    int64_t rows;
    const int64_t *source_rows; /* if not NULL, the whole stands for these of its rows */

    fp4_pool pool;
    fp4_operand values; /* one matrix, or a gate's and an up's */
    fp4_stored_codes stored[2];
} fp4_piece;

/* How many rows of weights, and of inputs, a piece of that group has at most. */
fp4_group fp4_piece_shape(const fp4_loaded *loaded, const fp4_group *group, int sides);

/* Reads it, or finds it in a layer that is whole. FP4_STOPPED if the run is asked to stop. */
fp4_status fp4_piece_load(fp4_piece *piece, const fp4_loaded *loaded, int sides, fp4_error *err);

/* Fills in `stored`, in a chunked layer whose weights were stored quantized. */
fp4_status fp4_piece_load_codes(fp4_piece *piece, const fp4_loaded *loaded, fp4_format format,
                                fp4_error *err);

void fp4_piece_close(fp4_piece *piece);

/* Raises amax[] to the maxima of an operand's matrices after the rotation, in any layer, and
 * refuses NaN and Inf. */
fp4_status fp4_find_maxima(const fp4_loaded *loaded, const fp4_loaded_operand *operand,
                           int hadamard, float *amax, fp4_error *err);

#endif
