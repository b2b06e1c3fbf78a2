/* Rank 0's record of finished items. A row goes into the file only once its data is on disk. */
#ifndef FP4_RUNNER_RUN_LEDGER_H
#define FP4_RUNNER_RUN_LEDGER_H

#include "runner/report/progress.h"
#include "runner/run/receipt.h"
#include "runner/run/result_file.h"

typedef struct {
    fp4_result_file *file;
    fp4_progress progress;
    fp4_receipt **waiting; /* for the next commit */
    int waiting_count;
    bool broken;      /* a write or a sync failed here, so no later item is done */
    fp4_status fault; /* the first failure of a disk or a device, on any rank */
    fp4_error why;
} fp4_ledger;

fp4_ledger fp4_ledger_open(fp4_result_file *file);

/* Writes the receipt's fragments, and takes it over. */
void fp4_ledger_enter(fp4_ledger *ledger, fp4_receipt *receipt);

/* Syncs, writes the waiting rows, and syncs again. One commit serves all that came meanwhile. */
void fp4_ledger_commit(fp4_ledger *ledger);

/* Commits, and gives the fault, if there was one. */
fp4_status fp4_ledger_close(fp4_ledger *ledger, fp4_error *err);

#endif
