/* Finds the largest magnitudes of matrices on the device, and refuses NaN and Inf in them. */
#ifndef FP4_RUNNER_RUN_MAXIMA_H
#define FP4_RUNNER_RUN_MAXIMA_H

#include "runner/run/load.h"

/* In place of a role, for an operand that no tensor holds. */
#define FP4_MIDDLE FP4_ROLE_COUNT

/* Some rows of some matrices of an operand. Zeroes stand for all of it. */
typedef struct {
    int first_matrix, matrices_between;
    int64_t first_row;
} fp4_part;

static inline int fp4_matrix_in_whole(fp4_part part, int index)
{
    return part.first_matrix + index * (part.matrices_between + 1);
}

/* Raises amax[], which has an entry for each matrix of the whole, to the maxima of that part of it
 * after the rotation. */
fp4_status fp4_raise_maxima(const fp4_loaded *loaded, const fp4_loaded_operand *whole,
                            const fp4_operand *values, fp4_part part, int hadamard, float *amax,
                            fp4_error *err);

fp4_status fp4_refuse_middle(fp4_error *err);

#endif
