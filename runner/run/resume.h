/* Keeps the finished items of an earlier run. Only rank 0 does this, under the lock. */
#ifndef FP4_RUNNER_RUN_RESUME_H
#define FP4_RUNNER_RUN_RESUME_H

#include "runner/run/result_file.h"

/* Puts the earlier rows that still hold in place of the file's pending ones. FP4_ERR_INPUT if the
 * earlier result has finished items that the agenda does not name. */
fp4_status fp4_resume_rows(fp4_result_file *file, const fp4_agenda *agenda, fp4_row *earlier,
                           int64_t count, fp4_error *err);

/* Copies their datasets from the file in place into the new one, and writes the rows there. */
fp4_status fp4_resume_data(fp4_result_file *file, const fp4_agenda *agenda, const char *temporary,
                           fp4_error *err);

#endif
