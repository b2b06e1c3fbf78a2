/* Result rows on standard output, for people and for programs. */
#ifndef FP4_RUNNER_REPORT_ROWS_H
#define FP4_RUNNER_REPORT_ROWS_H

#include "io/tables.h"
#include "runner/say.h"

/* The table, then what failed, then the counts. */
void fp4_print_table(const fp4_row *rows, int64_t count);

/* An array with an object for each row. A figure that is absent or not finite is null. */
void fp4_print_json(const fp4_row *rows, int64_t count);

/* What a run that ended with these rows exits with. */
fp4_exit fp4_rows_exit(const fp4_row *rows, int64_t count);

#endif
