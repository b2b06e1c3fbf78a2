/* Holds the tensors that a finished row saved against its checksums, and against another's. */
#ifndef FP4_IO_RESULT_VERIFY_H
#define FP4_IO_RESULT_VERIFY_H

#include "io/result/reader.h"
#include "io/result/tables.h"

/* FP4_ERR_INPUT, with the cause, if one is missing or differs. Adds what it read to *bytes. */
fp4_status fp4_verify_row(const fp4_archive *archive, const fp4_row *row, double *bytes,
                          fp4_error *err);

/* The norm of the difference of two rows' outputs, over that of the first. It is infinite if their
 * shapes differ, and NaN if one was not saved. */
fp4_status fp4_output_distance(const fp4_archive *const archives[2], const fp4_row *row,
                               double *distance, fp4_error *err);

#endif
