/* Detects a rank that hangs: one that sends no heartbeats, or whose work makes no progress. */
#ifndef FP4_RUNNER_RANKS_WATCHDOG_H
#define FP4_RUNNER_RANKS_WATCHDOG_H

#include "runner/run/pipeline.h"

/* What each rank sends at intervals, to show that it is alive. */
typedef struct {
    double stalled_s; /* for how long its work has made no progress */
    int64_t item;     /* the item that it last worked on */
    bool exchanging;
} fp4_heartbeat;

typedef struct {
    fp4_heartbeat heartbeat;
    double last_heartbeat;
    bool warned, ignored;
} fp4_watched_rank;

typedef struct {
    const fp4_job_plan *plan;
    const fp4_rank_context *rank_ctx;
    double stall_timeout_s; /* for how long a rank's work may make no progress */
    /* `clock` omits time in which this process was itself stopped or blocked, so that other ranks
     * are not blamed for it. */
    double clock, last_tick, next_heartbeat;
    uint64_t activity_count;
    double last_progress; /* when activity_count last changed */
    fp4_watched_rank *ranks;
    int count; /* of `ranks`: rank 0 watches all ranks, and rank 1 watches rank 0 */
} fp4_watchdog;

fp4_watchdog fp4_watchdog_open(const fp4_job_plan *plan, const fp4_rank_context *rank_ctx);
void fp4_watchdog_close(fp4_watchdog *watchdog);

/* Call it often. It returns true when a heartbeat is due, and then *own is this rank's. */
bool fp4_watchdog_tick(fp4_watchdog *watchdog, fp4_pipeline *pipeline, fp4_heartbeat *own);

void fp4_watchdog_record(fp4_watchdog *watchdog, int rank, const fp4_heartbeat *heartbeat);

/* Returns a rank that has hung for longer than the timeout, and stops watching it; otherwise -1. It
 * prints a warning about a rank that is on its way there. */
int fp4_watchdog_find_hung(fp4_watchdog *watchdog, fp4_error *why);

#endif
