/* Reads a result file's rows, also while a run is writing them. */
#ifndef FP4_IO_RESULTS_H
#define FP4_IO_RESULTS_H

#include "io/tables.h"
#include "quant/error.h"

/* On FP4_OK the caller frees *rows. Fields are found by name, and those that the file lacks are
 * absent. A row that is only partly written is pending. */
fp4_status fp4_results_read(const char *path, fp4_row **rows, int64_t *count, fp4_error *err);

#endif
