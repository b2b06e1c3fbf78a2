#include "runner/work/ledger.h"

#include <inttypes.h>

fp4_ledger fp4_ledger_open(fp4_result_file *file, int64_t items)
{
    return (fp4_ledger){.file = file, .progress = fp4_progress_start(items)};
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
    if (receipt->status == FP4_ERR_DISK || receipt->status == FP4_ERR_DEVICE) {
        const fp4_row *row = &receipt->row;
        fp4_error err;
        fp4_error_set(&err, "rank %" PRId64 ", layer %s: %s", row->rank, row->layer, row->error);
        note_fault(ledger, receipt->status, &err);
    }
    ledger->waiting = fp4_grow(ledger->waiting, ledger->waiting_count, sizeof(fp4_receipt *));
    ledger->waiting[ledger->waiting_count++] = fp4_resize(receipt, sizeof *receipt);
}

void fp4_ledger_commit(fp4_ledger *ledger)
{
    const int64_t row_bytes = sizeof(fp4_row);
    if (ledger->waiting_count == 0) return;
    sync_file(ledger);
    for (int i = 0; i < ledger->waiting_count; i++) {
        fp4_receipt *receipt = ledger->waiting[i];
        fp4_row_seal(&receipt->row);
        write_at(ledger, &receipt->row, row_bytes,
                 ledger->file->rows_offset + receipt->item * row_bytes);
        if (!ledger->broken) {
            ledger->file->rows[receipt->item] = receipt->row;
            fp4_progress_add(&ledger->progress, &receipt->row);
        }
        free(receipt);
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
