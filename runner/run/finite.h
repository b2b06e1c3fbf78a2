/* The errors for NaN and Inf in an operand. */
#ifndef FP4_RUNNER_RUN_FINITE_H
#define FP4_RUNNER_RUN_FINITE_H

#include "runner/run/load.h"

/* Names the first in a matrix on the device, which comes `earlier` rows into the argument's tensor.
 */
fp4_status fp4_name_bad_value(const fp4_loaded *loaded, const fp4_argument *argument, int t,
                              const fp4_matrix *matrix, int64_t earlier, fp4_error *err);

fp4_status fp4_refuse_middle(fp4_error *err);

#endif
