#include "runner/run/ledger.h"

#include <inttypes.h>

fp4_ledger fp4_ledger_open(fp4_result_file *file)
{
    return (fp4_ledger){.file = file, .progress = fp4_progress_start(file->wanted_count)};
}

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
    const fp4_row *row = &receipt->row;
    if (fp4_is_fault(fp4_row_failure(row))) {
        fp4_error err;
        fp4_error_set(&err, "rank %" PRId64 ", layer %s: %s", row->rank, row->layer, row->error);
        note_fault(ledger, fp4_row_failure(row), &err);
    }
    ledger->waiting = fp4_grow(ledger->waiting, ledger->waiting_count, sizeof(fp4_receipt *));
    ledger->waiting[ledger->waiting_count++] = fp4_resize(receipt, sizeof *receipt);
}

/* After a failure here the row can only tell of that, which is still worth trying. */
static void write_row(fp4_ledger *ledger, int64_t item, fp4_row *row)
{
    const fp4_result_file *file = ledger->file;
    const int64_t size = sizeof *row;
    fp4_error err;
    if (ledger->broken && fp4_row_is(row, FP4_DONE))
        fp4_row_settle(row, FP4_ERR_DISK, &ledger->why);
    row->attempts = file->rows[item].attempts + 1;
    fp4_row_seal(row);
    const fp4_status status =
        fp4_write_at(file->fd, file->path, row, size, file->rows_offset + item * size, &err);
    check(ledger, status, &err);
    if (status) return;
    file->rows[item] = *row;
    fp4_progress_add(&ledger->progress, row);
}

void fp4_ledger_commit(fp4_ledger *ledger)
{
    if (ledger->waiting_count == 0) return;
    sync_file(ledger);
    for (int i = 0; i < ledger->waiting_count; i++) {
        write_row(ledger, ledger->waiting[i]->item, &ledger->waiting[i]->row);
        free(ledger->waiting[i]);
    }
    sync_file(ledger);
    free(ledger->waiting);
    ledger->waiting = NULL;
    ledger->waiting_count = 0;
}

fp4_status fp4_ledger_close(fp4_ledger *ledger, fp4_error *err)
{
    fp4_ledger_commit(ledger);
    fp4_progress_end(&ledger->progress);
    *err = ledger->why;
    return ledger->fault;
}
