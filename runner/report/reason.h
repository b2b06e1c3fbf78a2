/* Whether a line's error is bad for its op and formats, and why. docs/reports.md has the rules. */
#ifndef FP4_RUNNER_REPORT_REASON_H
#define FP4_RUNNER_REPORT_REASON_H

#include "runner/report/view.h"

typedef struct {
    bool bad;
    char text[256]; /* empty if the line has no figures */
} fp4_reason;

fp4_reason fp4_reason_for(const fp4_line *line);

/* Of a whole item, the expert with tokens that has the lowest SQNR; otherwise -1. */
int64_t fp4_worst_expert(const fp4_line *line);

#endif
