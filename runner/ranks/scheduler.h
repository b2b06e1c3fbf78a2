/* The main thread of a run. Rank 0 is the scheduler: it assigns tasks to ranks as they come free,
 * itself included. The other ranks are workers, which pass tasks to their pipelines and send the
 * results back. */
#ifndef FP4_RUNNER_RANKS_SCHEDULER_H
#define FP4_RUNNER_RANKS_SCHEDULER_H

#include "runner/record/result_file.h"

/* The scheduler sends the first three tags, and workers the next three. Both send heartbeats. */
enum {
    FP4_TAG_TASK,
    FP4_TAG_GO,
    FP4_TAG_STOP,
    FP4_TAG_RESULT,
    FP4_TAG_SIGNALLED,
    FP4_TAG_EXITED,
    FP4_TAG_HEARTBEAT
};

/* Messages are polled for, since MPI's blocking calls spin and would take a core from the work. */
enum { FP4_POLL_US = 500 };

typedef struct {
    bool hung;         /* some rank will never end, so only fp4_world_abort() can end the run */
    double overhead_s; /* rank 0's time for scheduling and recording, syncs included */
} fp4_scheduler_stats;

/* Runs the job, on rank 0. A failed item is recorded in its row, and the other items go on. A
 * failed disk or device, or a rank that hangs, stops every rank and becomes the returned status. A
 * signal to any rank, or Slurm's time limit, stops them too, and leaves rows pending. */
fp4_status fp4_run_scheduler(const fp4_rank_context *rank_ctx, fp4_result_file *file,
                             fp4_scheduler_stats *stats, fp4_error *err);

/* Runs on every other rank, until the scheduler stops it. */
void fp4_run_worker(const fp4_rank_context *rank_ctx, const fp4_result_file *file);

/* --- The queue of tasks that the scheduler assigns. */

typedef struct {
    fp4_task task;
    int64_t crash_count; /* the highest among its items */
    double cost;
} fp4_queued_task;

/* Lists the tasks in the order in which they are assigned; the caller frees the list. Large layers
 * come first, so that ranks finish together. Layers that crashed an earlier run go last, so that a
 * second crash loses no other work. Replicated layers keep the job's order. */
fp4_queued_task *fp4_order_tasks(const fp4_result_file *file, int64_t *count);

#endif
