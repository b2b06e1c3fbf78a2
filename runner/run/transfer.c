#include "runner/run/transfer.h"

#include <omp.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "kernels/device.h"
#include "quant/alloc.h"
#include "runner/plan/contents.h"
#include "runner/ranks/signals.h"

enum {
    CHUNK = FP4_HASHED_PIECE, /* elements; small enough to be uploaded while still in the cache */
    LIBRARY_CHUNK = 1 << 25,  /* for HDF5's own reads, which slow down across small pieces */
};

struct fp4_chunk {
    const fp4_tensor *tensor;
    int64_t first, count;
    fp4_bf16 *to;
};

void fp4_transfer_add(fp4_transfer *transfer, const fp4_tensor *tensor, fp4_bf16 *to)
{
    const int64_t total = fp4_dims_count(&tensor->dims),
                  step = tensor->concurrent ? CHUNK : LIBRARY_CHUNK;
    for (int64_t first = 0; first < total; first += step) {
        transfer->chunks =
            fp4_grow(transfer->chunks, transfer->chunk_count, sizeof *transfer->chunks);
        transfer->chunks[transfer->chunk_count++] =
            (struct fp4_chunk){tensor, first, fp4_min(step, total - first), to + first};
    }
}

static fp4_status move(fp4_transfer *transfer, const struct fp4_chunk *piece, fp4_bf16 *staging,
                       fp4_error *err)
{
    const fp4_device *device = transfer->device;
    const bool direct = fp4_device_is_host(device);
    fp4_bf16 *values = direct ? piece->to : staging;
    fp4_status status =
        piece->tensor->source->read(piece->tensor, piece->first, piece->count, values, err);
    if (!status && !direct)
        status = device->backend->start_upload(device, piece->to, staging,
                                               piece->count * sizeof *staging, err);
    if (status) return status;
    transfer->checksum += fp4_hash_values(piece->tensor, piece->first, piece->count, values);
    fp4_note_activity();
    return direct ? FP4_OK : device->backend->finish_upload(device, err);
}

static fp4_status move_in_parallel(fp4_transfer *transfer, fp4_error *err)
{
    atomic_int first_failure = FP4_OK;
#pragma omp parallel for num_threads(transfer->threads)                                            \
    schedule(dynamic) if (transfer->chunk_count > 4)
    for (int64_t i = 0; i < transfer->chunk_count; i++) {
        if (first_failure || !transfer->chunks[i].tensor->concurrent) continue;
        fp4_error own;
        fp4_bf16 *staging = transfer->staging + (int64_t)omp_get_thread_num() * CHUNK;
        const fp4_status status = move(transfer, &transfer->chunks[i], staging, &own);
        int none = FP4_OK;
        if (status && atomic_compare_exchange_strong(&first_failure, &none, status)) *err = own;
    }
    return first_failure;
}

static fp4_status move_all(fp4_transfer *transfer, fp4_error *err)
{
    const fp4_device *device = transfer->device;
    if (!transfer->staging)
        transfer->staging =
            device->backend->alloc_staging(device, sizeof(fp4_bf16) * CHUNK * transfer->threads);
    if (!transfer->staging)
        return fp4_fail(err, FP4_ERR_MEMORY, "out of memory for reading; lower OMP_NUM_THREADS");
    fp4_status status = move_in_parallel(transfer, err);
    for (const struct fp4_chunk *piece = transfer->chunks;
         !status && piece < transfer->chunks + transfer->chunk_count; piece++) {
        if (piece->tensor->concurrent) continue;
        fp4_bf16 *buffer = fp4_calloc(piece->count, sizeof *buffer);
        status = move(transfer, piece, buffer, err);
        free(buffer);
    }
    return status;
}

fp4_status fp4_transfer_run(fp4_transfer *transfer, fp4_error *err)
{
    transfer->checksum = 0;
    const fp4_status status = transfer->chunk_count > 0 ? move_all(transfer, err) : FP4_OK;
    free(transfer->chunks);
    transfer->chunks = NULL;
    transfer->chunk_count = 0;
    return status;
}

void fp4_transfer_close(fp4_transfer *transfer)
{
    if (transfer->staging)
        transfer->device->backend->release_staging(transfer->device, transfer->staging);
}
