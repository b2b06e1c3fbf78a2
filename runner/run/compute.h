/* Computes the items of a loaded layer, with their timings and error metrics. */
#ifndef FP4_RUNNER_RUN_COMPUTE_H
#define FP4_RUNNER_RUN_COMPUTE_H

#include "runner/measure/baseline.h"
#include "runner/measure/roofline.h"
#include "runner/run/outcome.h"

/* --- The work on a loaded layer that all its recipes share. */

typedef struct {
    const fp4_loaded *loaded;
    fp4_timing timing;
    fp4_pass exact;      /* unquantized, in fp32; run only if something needs it */
    fp4_group_row whole; /* these two have the metrics that no recipe changes */
    fp4_group_row *groups;
    fp4_baseline baseline; /* zeroed if none was timed */
    fp4_arena arena;
} fp4_prepared;

/* Runs a pass, whole or in pieces. Close it either way. */
fp4_status fp4_run_pass(fp4_pass *pass, fp4_error *err);

/* Scans the operands, and refuses NaN and Inf. A failure goes into `loaded`. */
void fp4_prepare(fp4_prepared *shared, fp4_loaded *loaded);
void fp4_prepared_close(fp4_prepared *shared);

/* --- Computes one item on the device, with its metrics. */

/* Start one as {.rank_ctx = rank_ctx}. */
typedef struct {
    const fp4_rank_context *rank_ctx;
    bool has_roofline; /* it is measured for the first layer that has `timing` */
    fp4_roofline roofline;
} fp4_compute_state;

/* The outcome's row is done, or failed. The layer's `first` accounts for reading it. */
fp4_outcome *fp4_compute(fp4_compute_state *state, const fp4_prepared *shared, const fp4_item *item,
                         bool first);

/* --- The steps of both, for a block whose experts are spread over ranks. */

void fp4_prepared_start(fp4_prepared *shared, fp4_loaded *loaded);
fp4_status fp4_scan_loaded(fp4_loaded *loaded, fp4_error *err);

/* Times the vendor's product on the operands of an unquantized pass. */
fp4_status fp4_time_baselines(fp4_prepared *shared, const fp4_pass *exact, fp4_error *err);

/* Gives the outcome the metrics that no recipe changes. */
void fp4_start_metrics(const fp4_prepared *shared, fp4_outcome *outcome);

/* Makes room in the outcome for the samples of a pass. */
fp4_timing_totals fp4_start_totals(const fp4_timing *timing, fp4_outcome *outcome);

/* The kernel, the tiling and the fallbacks. */
void fp4_record_choices(const fp4_pass *pass, fp4_result_row *row);

fp4_status fp4_record_speed(fp4_compute_state *state, const fp4_prepared *shared,
                            const fp4_timing_totals *totals, fp4_outcome *outcome, fp4_error *err);

#endif
