/* Times the stages of one rank's run. Where they include an exchange, all ranks must do so too. */
#ifndef FP4_RUNNER_EXCHANGE_STAGE_TIMER_H
#define FP4_RUNNER_EXCHANGE_STAGE_TIMER_H

#include "io/result/tables.h"
#include "layers/stages.h"
#include "runner/job/options.h"
#include "runner/measure/timing.h"

/* Some stages as work to be timed, with copies of the weights if they are to be cold. */
typedef struct {
    fp4_staged_run run;
    fp4_stage first, last;
    fp4_copies copies[2];
    int turns, first_turn;
    fp4_pool pool;
} fp4_stage_range;

/* Close the range whatever the status. */
fp4_status fp4_stage_range_open(fp4_stage_range *range, const fp4_staged_run *run, fp4_stage first,
                                fp4_stage last, const fp4_timing *timing, fp4_error *err);
void fp4_stage_range_close(fp4_stage_range *range);

/* As fp4_sample(). Work that does more than queue cannot be captured, and runs once a sample. */
fp4_status fp4_sample_stages(fp4_stage_range *range, const fp4_timing *timing, bool only_queues,
                             double *samples_us, fp4_error *err);

/* Runs a stage, and writes its time into `figures`. Under an estimate, an exchange's time comes
 * from its bytes. */
fp4_status fp4_time_stage(const fp4_staged_run *run, fp4_stage stage, const fp4_timing *timing,
                          bool only_queues, const fp4_estimate *estimate, fp4_share_row *figures,
                          fp4_error *err);

#endif
