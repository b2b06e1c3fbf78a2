/* Progress on standard error: a bar on a terminal, and plain lines in a log. */
#ifndef FP4_RUNNER_REPORT_PROGRESS_H
#define FP4_RUNNER_REPORT_PROGRESS_H

#include "io/result/tables.h"

typedef struct {
    int64_t total, finished;
    double start, last_shown;
    bool on_terminal;
} fp4_progress;

fp4_progress fp4_progress_start(int64_t total);

/* Counts a finished item. A failure or an overflow is printed at once. */
void fp4_progress_add(fp4_progress *progress, const fp4_result_row *row);

/* Redraws the bar, so that its elapsed time advances between items. */
void fp4_progress_tick(fp4_progress *progress);

void fp4_progress_end(const fp4_progress *progress);

#endif
