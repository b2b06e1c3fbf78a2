/* Rank 0's record of the items. A row goes into the file only once its data is on disk. */
#ifndef FP4_RUNNER_RECORD_ROW_LOG_H
#define FP4_RUNNER_RECORD_ROW_LOG_H

#include "runner/record/result_file.h"
#include "runner/report/progress.h"

typedef struct {
    fp4_result_file *file;
    fp4_progress progress;
    int *assigned_ranks; /* for each item, the rank that was dealt it and has not answered; or -1 */
    fp4_result_message **waiting; /* for the next commit */
    int waiting_count;
    double next_commit;
    bool broken;      /* a write or a sync failed here, so no later item is done */
    fp4_status fault; /* the first failure of a disk or a device, on any rank */
    fp4_error why;
} fp4_row_log;

/* Fails the items that are set aside. */
fp4_row_log fp4_row_log_open(fp4_result_file *file);

/* Counts the task's items as interrupted, which is what they are if this run dies. */
void fp4_row_log_assign(fp4_row_log *row_log, const fp4_task *task, int rank);

/* Writes the receipt's fragments, and takes it over. */
void fp4_row_log_add(fp4_row_log *row_log, fp4_result_message *message);

/* Fails what a rank that hangs was dealt, and makes that the run's fault. */
void fp4_row_log_fail_rank(fp4_row_log *row_log, const fp4_rank_row *rank, const fp4_error *why);

/* Syncs, writes the waiting rows, and syncs again. One commit serves all that came meanwhile. */
void fp4_row_log_commit(fp4_row_log *row_log);

/* Whether rows are waiting, and the last commit was long enough ago to leave time for the rest. */
bool fp4_row_log_is_due(const fp4_row_log *row_log);

/* Commits, takes back what was lent and not done, and gives the fault, if there was one. */
fp4_status fp4_row_log_close(fp4_row_log *row_log, fp4_error *err);

#endif
