/* Device memory with one lifetime: take any number of blocks, check once, release all at once. */
#ifndef FP4_KERNELS_POOL_H
#define FP4_KERNELS_POOL_H

#include "kernels/backend.h"

#define FP4_NO_HOST_MEMORY "out of host memory; give the process more"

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

/* Moves all of another pool's blocks into this one. */
void fp4_pool_adopt(fp4_pool *pool, fp4_pool *other);

/* Takes a block, and copies host memory into it. Does nothing once *status is a failure. */
void *fp4_pool_upload(fp4_pool *pool, const void *from, int64_t bytes, fp4_status *status,
                      fp4_error *err);

/* Zeroed host memory, for free(). Does nothing once *status is a failure. */
void *fp4_host_array(int64_t count, size_t size, fp4_status *status, fp4_error *err);

/* Waits for the queue, and on FP4_OK gives a copy of device memory, for free(). */
fp4_status fp4_fetch(fp4_queue *queue, const void *from, int64_t bytes, void **copy,
                     fp4_error *err);

/* What all pools of a device share. It holds them to the device's memory_bytes. NULL if the host
 * has no memory for it. */
struct fp4_allocator *fp4_allocator_create(void);
void fp4_allocator_destroy(const fp4_device *device);

/* From now on some released blocks are kept for reuse. A model's layers ask for the same sizes
 * again, and a GPU's own allocator costs more than their GEMMs do. */
void fp4_allocator_cache_blocks(const fp4_device *device);

#endif
