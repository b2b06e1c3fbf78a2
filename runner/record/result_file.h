/* The result file of a run: made ready by rank 0, then open on every rank for plain writes. */
#ifndef FP4_RUNNER_RECORD_RESULT_FILE_H
#define FP4_RUNNER_RECORD_RESULT_FILE_H

#include "io/file.h"
#include "io/lock.h"
#include "io/result/tables.h"
#include "runner/plan/plan.h"
#include "runner/ranks/rank_context.h"

/* What this run is to do with an item. */
enum {
    FP4_ACTION_KEEP,
    FP4_ACTION_RUN,
    FP4_ACTION_RUN_ALONE, /* it was running in earlier crashes, so nothing else runs meanwhile */
    FP4_ACTION_SET_ASIDE, /* it also crashed when alone, so it fails without running */
};

/* The number of crashes with an item after which those last two actions apply. */
enum { FP4_CRASHES_TO_RUN_ALONE = 2, FP4_CRASHES_TO_SET_ASIDE = 4 };

typedef struct {
    const fp4_job_plan *plan;
    char *path; /* with links followed */
    int fd;
    int64_t ranks_offset;
    int64_t *first_dataset; /* for each item, where its datasets begin in `offsets` */
    int64_t *offsets;
    uint8_t *actions; /* an FP4_ACTION_ for each item */
    int64_t todo_count;

    /* On rank 0 only. */
    fp4_result_row *rows; /* for each item */
    int64_t *row_indices; /* each item's row in the file, which may have other layers' rows too */
    int64_t rows_offset;
    fp4_lock lock;
    struct stat opened; /* zeroed if the run writes nothing */
} fp4_result_file;

typedef struct {
    const char *command; /* the command line, which is recorded in the file */
    bool fresh;          /* keep nothing of an earlier result */
    bool verify;         /* keep only what matches its checksums */
} fp4_start_options;

/* FP4_ERR_INPUT unless the job's output is new, or an earlier result. It changes nothing. */
fp4_status fp4_result_file_check(const fp4_job_plan *plan, fp4_error *err);

/* Collective: all ranks call it, and get the same status. An earlier result's finished items are
 * kept if they are current. The caller closes the file whatever the status. */
fp4_status fp4_result_file_open(fp4_result_file *file, fp4_job_plan *plan,
                                const fp4_rank_context *rank_ctx, const fp4_start_options *start,
                                fp4_error *err);

/* On rank 0, FP4_ERR_DISK if the path no longer leads to the file that this run writes. */
fp4_status fp4_check_result_path(const fp4_result_file *file, fp4_error *err);

/* On rank 0, after the last write. FP4_OK means that all is on disk, and at the path. */
fp4_status fp4_result_file_finish(fp4_result_file *file, fp4_error *err);

void fp4_result_file_close(fp4_result_file *file);

/* On rank 0, writes the bytes from offset `from` up to `to` of an item's row. */
fp4_status fp4_write_row(const fp4_result_file *file, int64_t item, const fp4_result_row *row,
                         size_t from, size_t to, fp4_error *err);

/* The work that a rank is assigned at one time: those items of one layer, from `first` up to `end`,
 * that have this action and this replica. */
typedef struct {
    int64_t first, end;
    int action, replica;
} fp4_task;

/* The task's first item from `item` on; -1 if there is none. */
int64_t fp4_next_item(const fp4_result_file *file, const fp4_task *task, int64_t item);

/* --- The messages that a rank's writer sends to rank 0. They hold no pointers, so that MPI can
 * send them as plain bytes. */

/* Data that rank 0 must write, because its page of the file holds another dataset too. The data
 * follows this header, unaligned. */
typedef struct {
    int64_t offset, bytes;
} fp4_fragment;

typedef struct {
    int64_t size; /* of the whole message, with its fragments */
    int64_t item; /* -1 if the message carries no row */
    bool ends_task;
    bool ready; /* the rank waits for the other replicas, to start with them */
    fp4_result_row row;
    char fragments[];
} fp4_result_message;

/* --- Judges rows by the rules in the job's `accept`. */

/* Gives each replica of an item its verdict. It does nothing while any of them is pending. */
void fp4_judge_replicas(const fp4_accept_rules *rules, fp4_result_row *rows, int count);

/* On rank 0, judges all rows, and writes the verdicts. */
fp4_status fp4_record_verdicts(fp4_result_file *file, fp4_error *err);

#endif
