/* Holds rows against the rules in the job's `accept`. */
#ifndef FP4_RUNNER_RECORD_VERDICT_H
#define FP4_RUNNER_RECORD_VERDICT_H

#include "runner/record/result_file.h"

/* Gives each of an item's replicas its verdict, unless one is pending. */
void fp4_judge_replicas(const fp4_rules *rules, fp4_row *rows, int count);

/* On rank 0, judges all rows, and writes the verdicts. */
fp4_status fp4_record_verdicts(fp4_result_file *file, fp4_error *err);

#endif
