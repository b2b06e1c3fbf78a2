/* Notices a rank that hangs: one that falls silent, or whose work stands still. */
#ifndef FP4_RUNNER_RANKS_WATCHDOG_H
#define FP4_RUNNER_RANKS_WATCHDOG_H

#include "runner/run/pipeline.h"

/* What a rank says of itself at intervals. */
typedef struct {
    double stalled_s; /* for how long its work has not moved */
    int64_t item;     /* that it was last busy with */
} fp4_heartbeat;

typedef struct {
    fp4_heartbeat heartbeat;
    double last_heartbeat;
    bool warned, ignored;
} fp4_watched_rank;

typedef struct {
    const fp4_job_plan *plan;
    const fp4_rank_context *rank_ctx;
    double stall_timeout_s; /* with work that stands still */
    /* Its clock skips the time for which this process was itself stopped or blocked. */
    double clock, last_tick, next_heartbeat;
    uint64_t activity_count;
    double last_progress; /* when that last changed */
    fp4_watched_rank *ranks;
    int count; /* rank 0 watches all, and rank 1 watches it */
} fp4_watchdog;

fp4_watchdog fp4_watchdog_open(const fp4_job_plan *plan, const fp4_rank_context *rank_ctx);
void fp4_watchdog_close(fp4_watchdog *watchdog);

/* Call it often. True at intervals, and then *own is this rank's beat. */
bool fp4_watchdog_tick(fp4_watchdog *watchdog, fp4_pipeline *pipeline, fp4_heartbeat *own);

void fp4_watchdog_record(fp4_watchdog *watchdog, int rank, const fp4_heartbeat *heartbeat);

/* Warns of a rank that may hang. Gives one that has done so for longer than the station allows, and
 * watches it no more; otherwise -1. */
int fp4_watchdog_find_hung(fp4_watchdog *watchdog, fp4_error *why);

#endif
