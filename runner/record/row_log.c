#include "runner/record/row_log.h"

#include <inttypes.h>

enum { PAUSE_TO_COMMIT_RATIO = 4, MAX_ROWS_PER_COMMIT = 8192 };

static const double MAX_PAUSE_S = 1, PATH_CHECK_S = 1;

static void note_fault(fp4_row_log *row_log, fp4_status status, const fp4_error *err)
{
    if (row_log->fault) return;
    row_log->fault = status;
    row_log->why = *err;
}

static void check(fp4_row_log *row_log, fp4_status status, const fp4_error *err)
{
    if (!status) return;
    row_log->broken = true;
    note_fault(row_log, status, err);
}

static void write_at(fp4_row_log *row_log, const void *from, int64_t bytes, int64_t offset)
{
    const fp4_result_file *file = row_log->file;
    fp4_error err;
    if (!row_log->broken)
        check(row_log, fp4_write_at(file->fd, file->path, from, bytes, offset, &err), &err);
}

static void sync_file(fp4_row_log *row_log)
{
    fp4_error err;
    if (!row_log->broken)
        check(row_log, fp4_sync(row_log->file->fd, row_log->file->path, &err), &err);
}

/* The count needs no sync, since the page cache survives a crash of the process. */
static void add_interruptions(fp4_row_log *row_log, int64_t item, int count)
{
    fp4_result_row *row = &row_log->file->rows[item];
    const size_t at = offsetof(fp4_result_row, interruptions);
    fp4_error err;
    row->interruptions += count;
    check(row_log, fp4_write_row(row_log->file, item, row, at, at + sizeof(int64_t), &err), &err);
}

void fp4_row_log_assign(fp4_row_log *row_log, const fp4_task *task, int rank)
{
    for (int64_t item = task->first; (item = fp4_next_item(row_log->file, task, item)) >= 0;
         item++) {
        row_log->assigned_ranks[item] = rank;
        add_interruptions(row_log, item, 1);
    }
}

static void await_commit(fp4_row_log *row_log, fp4_result_message *message)
{
    row_log->assigned_ranks[message->item] = -1;
    row_log->waiting =
        fp4_grow(row_log->waiting, row_log->waiting_count, sizeof(fp4_result_message *));
    row_log->waiting[row_log->waiting_count++] = message;
}

/* Queues a failed row for an item whose result no rank will send. */
static fp4_result_row *fail_item(fp4_row_log *row_log, int64_t item, fp4_status status,
                                 const fp4_error *why)
{
    fp4_result_message *message = fp4_calloc(1, sizeof *message);
    message->item = item;
    message->row = row_log->file->rows[item];
    fp4_row_set_status(&message->row, status, why);
    await_commit(row_log, message);
    return &message->row;
}

fp4_row_log fp4_row_log_open(fp4_result_file *file)
{
    const int64_t items = file->plan->item_count;
    fp4_row_log row_log = {file, fp4_progress_start(file->todo_count),
                           fp4_calloc(items, sizeof(int))};
    fp4_error why;
    fp4_error_set(&why,
                  "set aside: %d runs died while it ran; see their logs for a crash or a lack "
                  "of memory, and run again to give it one more try",
                  FP4_CRASHES_TO_SET_ASIDE);
    for (int64_t item = 0; item < items; item++) {
        row_log.assigned_ranks[item] = -1;
        if (file->actions[item] != FP4_ACTION_SET_ASIDE) continue;
        fp4_result_row *row = fail_item(&row_log, item, FP4_ERR_INPUT, &why);
        FP4_SET_TEXT(row->failure, "crash");
    }
    return row_log;
}

bool fp4_row_log_fail_rank(fp4_row_log *row_log, const fp4_rank_row *rank, const fp4_error *why)
{
    bool shared = false;
    note_fault(row_log, FP4_ERR_DEVICE, why);
    for (int64_t item = 0; item < row_log->file->plan->item_count; item++) {
        const int assigned = row_log->assigned_ranks[item];
        shared |= assigned == FP4_ALL_RANKS;
        if (assigned == rank->rank || assigned == FP4_ALL_RANKS)
            fp4_row_set_rank(fail_item(row_log, item, FP4_ERR_DEVICE, why), rank);
    }
    return shared;
}

void fp4_row_log_add(fp4_row_log *row_log, fp4_result_message *message)
{
    for (const char *at = message->fragments; at < (char *)message + message->size;) {
        fp4_fragment fragment;
        memcpy(&fragment, at, sizeof fragment);
        write_at(row_log, at + sizeof fragment, fragment.bytes, fragment.offset);
        at += sizeof fragment + fragment.bytes;
    }
    if (message->item < 0) {
        free(message);
        return;
    }
    fp4_result_row *row = &message->row;
    /* The item may be what made its device fail, so it keeps the interruption, as after a crash. */
    if (fp4_row_failure(row) == FP4_ERR_DEVICE)
        row->interruptions = row_log->file->rows[message->item].interruptions;
    if (fp4_is_fault(fp4_row_failure(row))) {
        fp4_error err;
        fp4_error_set(&err, "rank %" PRId64 ", layer %s, on %s: %s", row->rank, row->layer,
                      row->host, row->error);
        note_fault(row_log, fp4_row_failure(row), &err);
    }
    await_commit(row_log, fp4_resize(message, sizeof *message));
}

/* After a failed write or sync the item's data may be lost, so a done row becomes a disk failure.
 * Writing the row may still work, and is tried. */
static void write_row(fp4_row_log *row_log, int64_t item, fp4_result_row *row)
{
    const fp4_result_file *file = row_log->file;
    fp4_error err;
    if (row_log->broken && fp4_row_is(row, FP4_DONE))
        fp4_row_set_status(row, FP4_ERR_DISK, &row_log->why);
    row->attempts = file->rows[item].attempts + 1;
    fp4_row_set_checksum(row);
    const fp4_status status = fp4_write_row(file, item, row, 0, sizeof *row, &err);
    check(row_log, status, &err);
    if (status) return;
    file->rows[item] = *row;
    fp4_progress_add(&row_log->progress, row);
}

/* Nobody would see the work that goes into a file that has been removed. One that has only been
 * moved is sound, so the rows that are under way are still recorded. */
static void check_path(fp4_row_log *row_log, double now)
{
    fp4_error err;
    if (now < row_log->next_path_check) return;
    row_log->next_path_check = now + PATH_CHECK_S;
    if (fp4_check_result_path(row_log->file, &err)) note_fault(row_log, FP4_ERR_DISK, &err);
}

void fp4_row_log_commit(fp4_row_log *row_log)
{
    if (row_log->waiting_count == 0) return;
    const double start = fp4_now();
    check_path(row_log, start);
    sync_file(row_log);
    for (int i = 0; i < row_log->waiting_count; i++) {
        write_row(row_log, row_log->waiting[i]->item, &row_log->waiting[i]->row);
        free(row_log->waiting[i]);
    }
    sync_file(row_log);
    free(row_log->waiting);
    row_log->waiting = NULL;
    row_log->waiting_count = 0;
    const double end = fp4_now();
    row_log->next_commit = end + fmin(PAUSE_TO_COMMIT_RATIO * (end - start), MAX_PAUSE_S);
}

bool fp4_row_log_is_due(const fp4_row_log *row_log)
{
    return row_log->waiting_count >= MAX_ROWS_PER_COMMIT ||
           (row_log->waiting_count > 0 && fp4_now() >= row_log->next_commit);
}

fp4_status fp4_row_log_close(fp4_row_log *row_log, fp4_error *err)
{
    fp4_row_log_commit(row_log);
    for (int64_t item = 0; item < row_log->file->plan->item_count; item++)
        if (row_log->assigned_ranks[item] >= 0) add_interruptions(row_log, item, -1);
    free(row_log->assigned_ranks);
    fp4_progress_end(&row_log->progress);
    *err = row_log->why;
    return row_log->fault;
}
