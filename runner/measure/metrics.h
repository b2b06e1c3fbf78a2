/* The error metrics of a layer and of its groups. The device sums over each row, and the host adds
 * the rows up. */
#ifndef FP4_RUNNER_MEASURE_METRICS_H
#define FP4_RUNNER_MEASURE_METRICS_H

#include "io/result/tables.h"
#include "runner/run/pass.h"

/* Fills in the channels that stand out, which no recipe changes. */
fp4_status fp4_find_channels(fp4_pass *exact, fp4_metrics *whole, fp4_group_row *groups,
                             fp4_error *err);

/* Queues the finding of the largest magnitude in each of `k` columns. `source_rows` may be NULL. */
void fp4_queue_column_maxima(fp4_queue *queue, const fp4_bf16 *values, const int32_t *source_rows,
                             int64_t rows, int64_t k, fp4_bf16 *maxima);

/* Fills in the rest. `exact` is the unquantized pass, in fp32. */
fp4_status fp4_measure_pass(fp4_pass *pass, const fp4_pass *exact, fp4_metrics *whole,
                            fp4_group_row *groups, fp4_error *err);

/* --- The steps of those two, for a layer whose rows are on several ranks. */

/* Every group's column maxima in turn, for free(). */
fp4_status fp4_fetch_column_maxima(fp4_pass *exact, int gemm, fp4_bf16 **maxima, fp4_error *err);

/* The errors of each row of the groups, in the pass's arena. */
fp4_status fp4_compare_rows(fp4_pass *pass, const float *exact, const char *got, fp4_type type,
                            const fp4_group *groups, int count, fp4_errors **rows, fp4_error *err);

void fp4_sum_errors(const fp4_pass *pass, const fp4_errors *rows, const fp4_errors *tokens,
                    fp4_metrics *whole, fp4_group_row *groups);

#endif
