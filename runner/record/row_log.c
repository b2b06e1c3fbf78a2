#include "runner/record/row_log.h"

#include <inttypes.h>

enum { RESTS_PER_COMMIT = 4, MOST_IN_A_COMMIT = 8192 };

static const double LONGEST_REST_S = 1;

static void note_fault(fp4_ledger *ledger, fp4_status status, const fp4_error *err)
{
    if (ledger->fault) return;
    ledger->fault = status;
    ledger->why = *err;
}

static void check(fp4_ledger *ledger, fp4_status status, const fp4_error *err)
{
    if (!status) return;
    ledger->broken = true;
    note_fault(ledger, status, err);
}

static void write_at(fp4_ledger *ledger, const void *from, int64_t bytes, int64_t offset)
{
    const fp4_result_file *file = ledger->file;
    fp4_error err;
    if (!ledger->broken)
        check(ledger, fp4_write_at(file->fd, file->path, from, bytes, offset, &err), &err);
}

static void sync_file(fp4_ledger *ledger)
{
    fp4_error err;
    if (!ledger->broken) check(ledger, fp4_sync(ledger->file->fd, ledger->file->path, &err), &err);
}

/* It needs no sync: a process that dies leaves the page cache behind. */
static void add_interruptions(fp4_ledger *ledger, int64_t item, int count)
{
    fp4_row *row = &ledger->file->rows[item];
    const size_t at = offsetof(fp4_row, interruptions);
    fp4_error err;
    row->interruptions += count;
    check(ledger, fp4_write_row(ledger->file, item, row, at, at + sizeof(int64_t), &err), &err);
}

void fp4_ledger_lend(fp4_ledger *ledger, const fp4_task *task, int rank)
{
    for (int64_t item = task->first; (item = fp4_next_item(ledger->file, task, item)) >= 0;
         item++) {
        ledger->holders[item] = rank;
        add_interruptions(ledger, item, 1);
    }
}

static void await_commit(fp4_ledger *ledger, fp4_receipt *receipt)
{
    ledger->holders[receipt->item] = -1;
    ledger->waiting = fp4_grow(ledger->waiting, ledger->waiting_count, sizeof(fp4_receipt *));
    ledger->waiting[ledger->waiting_count++] = receipt;
}

/* For an item that its rank will not answer for. */
static fp4_row *fail_item(fp4_ledger *ledger, int64_t item, fp4_status status, const fp4_error *why)
{
    fp4_receipt *receipt = fp4_calloc(1, sizeof *receipt);
    receipt->item = item;
    receipt->row = ledger->file->rows[item];
    fp4_row_settle(&receipt->row, status, why);
    await_commit(ledger, receipt);
    return &receipt->row;
}

fp4_ledger fp4_ledger_open(fp4_result_file *file)
{
    const int64_t items = file->agenda->item_count;
    fp4_ledger ledger = {file, fp4_progress_start(file->wanted_count),
                         fp4_calloc(items, sizeof(int))};
    fp4_error why;
    fp4_error_set(&why,
                  "set aside: %d runs died while it ran; see their logs for a crash or a lack "
                  "of memory, and run again to give it one more try",
                  FP4_SET_ASIDE_AFTER);
    for (int64_t item = 0; item < items; item++) {
        ledger.holders[item] = -1;
        if (file->fates[item] != FP4_SET_ASIDE) continue;
        fp4_row *row = fail_item(&ledger, item, FP4_ERR_INPUT, &why);
        FP4_SET_TEXT(row->failure, "crash");
    }
    return ledger;
}

void fp4_ledger_write_off(fp4_ledger *ledger, const fp4_rank_row *rank, const fp4_error *why)
{
    note_fault(ledger, FP4_ERR_DEVICE, why);
    for (int64_t item = 0; item < ledger->file->agenda->item_count; item++)
        if (ledger->holders[item] == rank->rank)
            fp4_row_sign(fail_item(ledger, item, FP4_ERR_DEVICE, why), rank);
}

void fp4_ledger_enter(fp4_ledger *ledger, fp4_receipt *receipt)
{
    for (const char *at = receipt->fragments; at < (char *)receipt + receipt->size;) {
        fp4_fragment fragment;
        memcpy(&fragment, at, sizeof fragment);
        write_at(ledger, at + sizeof fragment, fragment.bytes, fragment.offset);
        at += sizeof fragment + fragment.bytes;
    }
    if (receipt->item < 0) {
        free(receipt);
        return;
    }
    fp4_row *row = &receipt->row;
    /* An item may be what makes its device fail, so that counts against it as a death would. */
    if (fp4_row_failure(row) == FP4_ERR_DEVICE)
        row->interruptions = ledger->file->rows[receipt->item].interruptions;
    if (fp4_is_fault(fp4_row_failure(row))) {
        fp4_error err;
        fp4_error_set(&err, "rank %" PRId64 ", layer %s, on %s: %s", row->rank, row->layer,
                      row->host, row->error);
        note_fault(ledger, fp4_row_failure(row), &err);
    }
    await_commit(ledger, fp4_resize(receipt, sizeof *receipt));
}

/* After a failure here the row can only tell of that, which is still worth trying. */
static void write_row(fp4_ledger *ledger, int64_t item, fp4_row *row)
{
    const fp4_result_file *file = ledger->file;
    fp4_error err;
    if (ledger->broken && fp4_row_is(row, FP4_DONE))
        fp4_row_settle(row, FP4_ERR_DISK, &ledger->why);
    row->attempts = file->rows[item].attempts + 1;
    fp4_row_seal(row);
    const fp4_status status = fp4_write_row(file, item, row, 0, sizeof *row, &err);
    check(ledger, status, &err);
    if (status) return;
    file->rows[item] = *row;
    fp4_progress_add(&ledger->progress, row);
}

void fp4_ledger_commit(fp4_ledger *ledger)
{
    if (ledger->waiting_count == 0) return;
    const double start = fp4_now();
    sync_file(ledger);
    for (int i = 0; i < ledger->waiting_count; i++) {
        write_row(ledger, ledger->waiting[i]->item, &ledger->waiting[i]->row);
        free(ledger->waiting[i]);
    }
    sync_file(ledger);
    free(ledger->waiting);
    ledger->waiting = NULL;
    ledger->waiting_count = 0;
    const double end = fp4_now();
    ledger->next_commit = end + fmin(RESTS_PER_COMMIT * (end - start), LONGEST_REST_S);
}

bool fp4_ledger_is_due(const fp4_ledger *ledger)
{
    return ledger->waiting_count >= MOST_IN_A_COMMIT ||
           (ledger->waiting_count > 0 && fp4_now() >= ledger->next_commit);
}

fp4_status fp4_ledger_close(fp4_ledger *ledger, fp4_error *err)
{
    fp4_ledger_commit(ledger);
    for (int64_t item = 0; item < ledger->file->agenda->item_count; item++)
        if (ledger->holders[item] >= 0) add_interruptions(ledger, item, -1);
    free(ledger->holders);
    fp4_progress_end(&ledger->progress);
    *err = ledger->why;
    return ledger->fault;
}
