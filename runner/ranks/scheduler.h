/* The main thread of a run. Rank 0 deals tasks out as ranks come free, and works too. The others
 * pass tasks to their pipelines, and receipts back. */
#ifndef FP4_RUNNER_RANKS_SCHEDULER_H
#define FP4_RUNNER_RANKS_SCHEDULER_H

#include "runner/record/result_file.h"

/* Rank 0 sends the first three, and the others the next three. Both send beats. */
enum {
    FP4_TAG_TASK,
    FP4_TAG_GO,
    FP4_TAG_STOP,
    FP4_TAG_RESULT,
    FP4_TAG_SIGNALLED,
    FP4_TAG_EXITED,
    FP4_TAG_HEARTBEAT
};

/* MPI's own waits spin, which would take a core from the work. */
enum { FP4_POLL_US = 500 };

typedef struct {
    bool hung;         /* some rank will never end, so only fp4_world_abort() can end the run */
    double overhead_s; /* that rank 0 spent on dealing and recording, syncs included */
} fp4_scheduler_stats;

/* For rank 0. A failed item is told of in its row, and the rest go on. A failed disk or device, or
 * a rank that hangs, stops every rank, and is the status. A signal to any rank or Slurm's time
 * limit stops them too, and leaves rows pending. */
fp4_status fp4_run_scheduler(const fp4_rank_context *rank_ctx, fp4_result_file *file,
                             fp4_scheduler_stats *stats, fp4_error *err);

/* For the others, meanwhile. */
void fp4_run_worker(const fp4_rank_context *rank_ctx, const fp4_result_file *file);

/* --- The order in which rank 0 deals tasks out. */

typedef struct {
    fp4_task task;
    int64_t crash_count; /* the most runs that have died with one of its items */
    double cost;
} fp4_queued_task;

/* For free(). Large layers come first, so that ranks end together. What runs have died with comes
 * last, so that it keeps nothing else from being done. Replicated layers keep the job's order. */
fp4_queued_task *fp4_order_tasks(const fp4_result_file *file, int64_t *count);

#endif
