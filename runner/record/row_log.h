/* Rank 0's log of finished items. It writes a row into the result file only after the item's data
 * is on disk, so that a row never says "done" for data that a crash has lost. */
#ifndef FP4_RUNNER_RECORD_ROW_LOG_H
#define FP4_RUNNER_RECORD_ROW_LOG_H

#include "runner/record/result_file.h"
#include "runner/report/progress.h"

enum { FP4_ALL_RANKS = 1 << 30 }; /* in place of a rank, for a task that they run together */

typedef struct {
    fp4_result_file *file;
    fp4_progress progress;
    int *assigned_ranks; /* for each item, the rank that has it and has not answered, or -1 */
    fp4_result_message **waiting; /* the rows that the next commit will write */
    int waiting_count;
    double next_commit, next_path_check;
    bool broken;      /* a write or a sync failed on rank 0, so no later item counts as done */
    fp4_status fault; /* the first failure of a disk or a device, on any rank */
    fp4_error why;
} fp4_row_log;

/* Opens the log, and records the items that are set aside as failed. */
fp4_row_log fp4_row_log_open(fp4_result_file *file);

/* Records that a rank has the task. Its items are counted as interrupted in advance, so that the
 * count in the file is right if this run crashes. */
void fp4_row_log_assign(fp4_row_log *row_log, const fp4_task *task, int rank);

/* Writes the message's fragments, and queues its row for the next commit. The log owns the message
 * afterwards. */
void fp4_row_log_add(fp4_row_log *row_log, fp4_result_message *message);

/* Fails the items that were assigned to a rank that hangs, and records the hang as the run's
 * fault. Returns whether it shared some of them with all other ranks. */
bool fp4_row_log_fail_rank(fp4_row_log *row_log, const fp4_rank_row *rank, const fp4_error *why);

/* Syncs the data, writes all waiting rows, and syncs again. Batching the rows saves syncs. */
void fp4_row_log_commit(fp4_row_log *row_log);

/* Whether it is time to commit. Commits are spaced out, so that syncs leave time for scheduling. */
bool fp4_row_log_is_due(const fp4_row_log *row_log);

/* Commits, undoes the interruption counts of items that were assigned but not run, and returns the
 * run's fault, if there was one. */
fp4_status fp4_row_log_close(fp4_row_log *row_log, fp4_error *err);

#endif
