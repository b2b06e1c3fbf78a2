/* Reads tensors into device memory as bf16, on several threads. */
#ifndef FP4_RUNNER_RUN_TRANSFER_H
#define FP4_RUNNER_RUN_TRANSFER_H

#include "io/source.h"
#include "kernels/backend.h"

/* Start one as {.device = device, .threads = threads}. */
typedef struct {
    const fp4_device *device;
    int threads;
    fp4_bf16 *staging; /* a chunk for each thread */
    struct fp4_chunk *chunks;
    int64_t chunk_count;
    _Atomic uint64_t
        checksum; /* of what the latest fp4_transfer_run() read; see fp4_hash_values() */
} fp4_transfer;

void fp4_transfer_add(fp4_transfer *transfer, const fp4_tensor *tensor, fp4_bf16 *to);

/* Reads all that was added. No other thread may use HDF5 meanwhile. */
fp4_status fp4_transfer_run(fp4_transfer *transfer, fp4_error *err);

void fp4_transfer_close(fp4_transfer *transfer);

#endif
