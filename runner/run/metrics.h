/* The error figures of a layer and of its groups. The device sums over each row, and the host adds
 * the rows up. */
#ifndef FP4_RUNNER_RUN_METRICS_H
#define FP4_RUNNER_RUN_METRICS_H

#include "io/result/tables.h"
#include "runner/run/pass.h"

/* Fills in the channels that stand out, which no recipe changes. */
fp4_status fp4_find_channels(const fp4_pass *exact, fp4_figures *whole, fp4_group_row *groups,
                             fp4_error *err);

/* Fills in the rest. `exact` is the unquantized pass, in fp32. */
fp4_status fp4_measure_pass(fp4_pass *pass, const fp4_pass *exact, fp4_figures *whole,
                            fp4_group_row *groups, fp4_error *err);

#endif
