/* What a rank's writer tells rank 0. It is flat bytes, so that it can be sent as it is. */
#ifndef FP4_RUNNER_RECORD_RECEIPT_H
#define FP4_RUNNER_RECORD_RECEIPT_H

#include "io/result/tables.h"

/* Bytes for a page of the file that holds other data too. Its bytes follow it, unaligned. */
typedef struct {
    int64_t offset, bytes;
} fp4_fragment;

typedef struct {
    int64_t size; /* of the whole receipt */
    int64_t item; /* -1: it has no row */
    bool ends_task;
    bool ready; /* the rank waits for the other replicas, to start with them */
    fp4_row row;
    char fragments[];
} fp4_receipt;

#endif
