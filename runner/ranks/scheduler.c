#include "runner/ranks/scheduler.h"

#include <unistd.h>

#include "runner/ranks/signals.h"
#include "runner/ranks/watchdog.h"
#include "runner/record/row_log.h"

enum {
    LONE_POLL_US = 20000,
    MAX_RECEIVED = 256, /* messages in one turn of the loop */
};

typedef struct {
    int assigned; /* tasks that it was given and has not finished */
    bool ready, exited;
    double last_result;
} worker_state;

typedef struct {
    const fp4_rank_context *rank_ctx;
    const fp4_result_file *file;
    int ranks;
    fp4_pipeline *pipeline;
    fp4_row_log row_log;
    fp4_watchdog watchdog;
    fp4_queued_task *queue;
    int64_t task_count, next;
    worker_state *workers;
    int busy, ready, exited; /* how many ranks are in each of these states */
    bool stopping, hung;
    double longest_s; /* the longest time that an item has taken */
} scheduler;

static bool is_collective(const scheduler *self, const fp4_task *task)
{
    return fp4_is_collective(self->file->plan->items[task->first].layer);
}

static void assign(scheduler *self, const fp4_task *task, int rank)
{
    worker_state *to = &self->workers[rank];
    if (to->assigned == 0) to->last_result = fp4_now();
    self->busy += to->assigned++ == 0;
    if (!is_collective(self, task))
        fp4_row_log_assign(&self->row_log, task, rank);
    else if (rank == 0)
        fp4_row_log_assign(&self->row_log, task, FP4_ALL_RANKS);
    if (rank == 0)
        fp4_pipeline_add(self->pipeline, task);
    else
        fp4_world_send(rank, FP4_TAG_TASK, task, sizeof *task);
}

static bool needs_idle_ranks(const scheduler *self)
{
    const fp4_task *task = &self->queue[self->next].task;
    return self->file->plan->job.replicated || task->action == FP4_ACTION_RUN_ALONE ||
           is_collective(self, task);
}

/* Assigns the next task to the rank, if it should have one. A busy rank gets further layers, so
 * that it can read ahead and keep working while rank 0 waits for the disk. The last few layers are
 * held back for whichever rank is free first. */
static bool offer(scheduler *self, int rank)
{
    const int64_t left = self->task_count - self->next, assigned = self->workers[rank].assigned;
    if (self->stopping || left == 0 || needs_idle_ranks(self) || assigned >= FP4_MAX_TASKS)
        return false;
    if (self->ranks > 1 && left < assigned * self->ranks) return false;
    assign(self, &self->queue[self->next++].task, rank);
    return true;
}

/* Assigns tasks when all ranks are idle, which is the only time that a task for all ranks, or one
 * that must run alone, can start. */
static void assign_round(scheduler *self)
{
    if (needs_idle_ranks(self)) {
        fp4_row_log_commit(&self->row_log);
        fp4_task task = self->queue[self->next++].task;
        for (int rank = 0; rank < self->ranks; rank++) {
            task.replica = is_collective(self, &task) ? 0 : rank;
            if (fp4_next_item(self->file, &task, task.first) >= 0) assign(self, &task, rank);
        }
    }
    for (int turn = 0; turn < FP4_MAX_TASKS; turn++)
        for (int rank = 0; rank < self->ranks; rank++) offer(self, rank);
}

static void start_replicas(scheduler *self)
{
    for (int rank = self->ranks - 1; rank >= 0; rank--) {
        if (self->workers[rank].ready && rank > 0) fp4_world_send(rank, FP4_TAG_GO, NULL, 0);
        if (self->workers[rank].ready && rank == 0) fp4_pipeline_go(self->pipeline);
        self->workers[rank].ready = false;
    }
    self->ready = 0;
}

static void handle_result(scheduler *self, int rank, fp4_result_message *result)
{
    worker_state *from = &self->workers[rank];
    const bool ends_task = result->ends_task;
    from->ready |= result->ready;
    self->ready += result->ready;
    if (result->item >= 0) {
        const double now = fp4_now();
        self->longest_s = fmax(self->longest_s, now - from->last_result);
        from->last_result = now;
    }
    fp4_row_log_add(&self->row_log, result);
    if (!ends_task) return;
    self->busy -= --from->assigned == 0;
    if (!self->row_log.fault && !fp4_stop_is_asked()) offer(self, rank);
}

static void mark_exited(scheduler *self, int rank)
{
    self->exited += !self->workers[rank].exited;
    self->workers[rank].exited = self->watchdog.ranks[rank].ignored = true;
}

static void handle_message(scheduler *self, fp4_message *message)
{
    const int tag = self->workers[message->from].exited ? -1 : message->tag;
    if (tag == FP4_TAG_SIGNALLED) fp4_ask_to_stop(FP4_STOP_SIGNAL);
    if (tag == FP4_TAG_EXITED) mark_exited(self, message->from);
    if (tag == FP4_TAG_HEARTBEAT)
        fp4_watchdog_record(&self->watchdog, message->from, message->bytes);
    if (tag == FP4_TAG_RESULT)
        handle_result(self, message->from, message->bytes);
    else
        free(message->bytes);
}

/* Handles `own`, a result from this rank's pipeline or NULL, and then the other ranks' messages.
 * Returns false if there was nothing at all. */
static bool receive_messages(scheduler *self, fp4_result_message *own)
{
    int received = own != NULL;
    if (own)
        handle_message(self, &(fp4_message){0, FP4_TAG_RESULT, own});
    else if (fp4_pipeline_has_ended(self->pipeline))
        mark_exited(self, 0);
    for (fp4_message message;
         received < MAX_RECEIVED && fp4_world_receive(&self->rank_ctx->world, &message); received++)
        handle_message(self, &message);
    return received > 0;
}

static void check_watchdog(scheduler *self)
{
    fp4_heartbeat own;
    fp4_error why;
    if (!fp4_watchdog_tick(&self->watchdog, self->pipeline, &own)) return;
    fp4_watchdog_record(&self->watchdog, 0, &own);
    if (self->ranks > 1 && !self->stopping) fp4_world_send(1, FP4_TAG_HEARTBEAT, &own, sizeof own);
    fp4_world_unsent();
    for (int rank; (rank = fp4_watchdog_find_hung(&self->watchdog, &why)) >= 0; self->hung = true) {
        /* Ranks that share an item with it would wait for it for ever. */
        const bool shared =
            fp4_row_log_fail_rank(&self->row_log, &self->rank_ctx->ranks[rank], &why);
        for (int other = 0; other < self->ranks; other++)
            if (shared || other == rank) mark_exited(self, other);
    }
}

/* After a stop, the work that ranks have already begun is still finished and recorded. */
static void stop_or_assign(scheduler *self)
{
    const bool finished = self->next == self->task_count && self->busy == 0;
    if (!finished) fp4_check_time_limit(self->longest_s);
    self->stopping = finished || self->row_log.fault || fp4_stop_is_asked();
    if (self->stopping) {
        for (int rank = 1; rank < self->ranks; rank++) fp4_world_send(rank, FP4_TAG_STOP, NULL, 0);
        fp4_pipeline_stop(self->pipeline);
    } else if (self->busy == 0) {
        assign_round(self);
    } else if (self->ready == self->busy) {
        start_replicas(self);
    }
}

fp4_status fp4_run_scheduler(const fp4_rank_context *rank_ctx, fp4_result_file *file,
                             fp4_scheduler_stats *stats, fp4_error *err)
{
    scheduler self = {rank_ctx,
                      file,
                      rank_ctx->world.size,
                      fp4_pipeline_start(rank_ctx, file),
                      fp4_row_log_open(file),
                      fp4_watchdog_open(file->plan, rank_ctx)};
    self.queue = fp4_order_tasks(file, &self.task_count);
    self.workers = fp4_calloc(self.ranks, sizeof *self.workers);
    const long poll_us = self.ranks > 1 ? FP4_POLL_US : LONE_POLL_US;
    for (bool received = true; self.exited < self.ranks;) {
        fp4_result_message *own = fp4_pipeline_next_message(self.pipeline, received ? 0 : poll_us);
        if (!received && self.workers->exited) usleep(FP4_POLL_US);
        const double start = fp4_now();
        received = receive_messages(&self, own);
        check_watchdog(&self);
        if (!self.stopping) stop_or_assign(&self);
        const bool commits = fp4_row_log_is_due(&self.row_log);
        if (commits) fp4_row_log_commit(&self.row_log);
        fp4_progress_tick(&self.row_log.progress);
        if (received || commits) stats->overhead_s += fp4_now() - start;
    }
    stats->hung = self.hung;
    if (!self.hung) fp4_pipeline_free(self.pipeline);
    fp4_watchdog_close(&self.watchdog);
    free(self.queue);
    free(self.workers);
    return fp4_row_log_close(&self.row_log, err);
}
