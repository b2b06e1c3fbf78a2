/* Brings an item's tensors from the device, takes their checksums, and writes them.
 *
 * Two hosts that write one page of a network file system can undo each other. So a rank other than
 * 0 writes only the pages that lie wholly within a dataset, and sends the rest to rank 0. */
#ifndef FP4_RUNNER_RUN_WRITER_H
#define FP4_RUNNER_RUN_WRITER_H

#include "runner/record/result_file.h"
#include "runner/run/fifo.h"
#include "runner/run/outcome.h"

/* Start one with the first three fields. */
typedef struct {
    const fp4_rank_context *rank_ctx;
    const fp4_result_file *file;
    fp4_fifo *messages;
    void *staging;
    fp4_result_message *message; /* the one being filled */
    bool unsynced;
} fp4_writer;

/* Puts one or more messages into the queue, the last with the item's row. */
void fp4_write_outcome(fp4_writer *writer, fp4_outcome *outcome);

void fp4_writer_close(fp4_writer *writer);

#endif
