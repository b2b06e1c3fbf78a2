/* Device memory with one lifetime: take any number of blocks, check once, release all at once.
 * Released blocks are kept as spares, since a model's layers ask for the same sizes again, and a
 * GPU's allocator costs more than their products do. */
#ifndef FP4_KERNELS_POOL_H
#define FP4_KERNELS_POOL_H

#include "kernels/backend.h"

/* Start one as {.device = device}. */
typedef struct {
    const fp4_device *device;
    struct fp4_pool_block *blocks;
    int64_t refused; /* the size of the first request that failed */
} fp4_pool;

/* Memory with any content; NULL if there is no room, now or at an earlier request. */
void *fp4_pool_take(fp4_pool *pool, int64_t bytes);

/* FP4_ERR_MEMORY if any request has failed. */
fp4_status fp4_pool_check(const fp4_pool *pool, fp4_error *err);

/* Queued work must have finished with the blocks. The pool can then be used again. */
void fp4_pool_release(fp4_pool *pool);

/* Takes a block, and copies host memory into it. Does nothing once *status is a failure. */
void *fp4_pool_upload(fp4_pool *pool, const void *from, int64_t bytes, fp4_status *status,
                      fp4_error *err);

/* Waits for queued work, and on FP4_OK gives a copy of device memory, for free(). */
fp4_status fp4_fetch(const fp4_device *device, const void *from, int64_t bytes, void **copy,
                     fp4_error *err);

/* Gives the device's spares back to its back end. */
void fp4_pool_flush_spares(const fp4_device *device);

#endif
