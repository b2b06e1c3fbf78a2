#include "kernels/pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "quant/alloc.h"

enum { MOST_SPARES = 256, MOST_SPARE_BYTES = 1 << 30 };

typedef struct fp4_pool_block {
    struct fp4_pool_block *next;
    const fp4_device *device;
    void *memory;
    int64_t bytes;
} block;

static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;
static block *spares;     /* newest first */
static atomic_llong held; /* bytes, with the spares; a process works with one device at a time */

static block *take_spare(const fp4_device *device, int64_t bytes)
{
    pthread_mutex_lock(&spares_lock);
    block **link = &spares;
    while (*link && ((*link)->device != device || (*link)->bytes != bytes)) link = &(*link)->next;
    block *found = *link;
    if (found) *link = found->next;
    pthread_mutex_unlock(&spares_lock);
    return found;
}

/* Keeps the device's newest spares, as far as they fit the limits. */
static void trim_spares(const fp4_device *device, int count, int64_t bytes)
{
    pthread_mutex_lock(&spares_lock);
    for (block **link = &spares; *link;) {
        block *spare = *link;
        if (spare->device != device) {
            link = &spare->next;
        } else if (count > 0 && spare->bytes <= bytes) {
            count--;
            bytes -= spare->bytes;
            link = &spare->next;
        } else {
            *link = spare->next;
            device->backend->release(device, spare->memory);
            held -= spare->bytes;
            free(spare);
        }
    }
    pthread_mutex_unlock(&spares_lock);
}

void fp4_pool_flush_spares(const fp4_device *device)
{
    trim_spares(device, 0, 0);
}

/* The limit may be a cap. And a host that overcommits would grant more, and kill the process when
 * that is touched. */
static void *allocate_within_limit(const fp4_device *device, int64_t bytes)
{
    const bool fits = atomic_fetch_add(&held, bytes) + bytes <= device->memory_bytes;
    void *memory = fits ? device->backend->alloc(device, (size_t)bytes) : NULL;
    if (!memory) held -= bytes;
    return memory;
}

static block *allocate(const fp4_device *device, int64_t bytes)
{
    void *memory = allocate_within_limit(device, bytes);
    if (!memory) {
        fp4_pool_flush_spares(device);
        memory = allocate_within_limit(device, bytes);
    }
    if (!memory) return NULL;
    block *fresh = fp4_calloc(1, sizeof *fresh);
    *fresh = (block){.device = device, .memory = memory, .bytes = bytes};
    return fresh;
}

void *fp4_pool_take(fp4_pool *pool, int64_t bytes)
{
    if (pool->refused) return NULL;
    bytes = fp4_max(bytes, 1);
    block *taken = take_spare(pool->device, bytes);
    if (!taken) taken = allocate(pool->device, bytes);
    if (!taken) {
        pool->refused = bytes;
        return NULL;
    }
    taken->next = pool->blocks;
    pool->blocks = taken;
    return taken->memory;
}

fp4_status fp4_pool_check(const fp4_pool *pool, fp4_error *err)
{
    if (!pool->refused) return FP4_OK;
    return fp4_fail(
        err, FP4_ERR_MEMORY,
        "out of memory: %s has no room for %.1f MiB more; split the layer, or give it more memory",
        pool->device->name, (double)pool->refused / (1 << 20));
}

void fp4_pool_release(fp4_pool *pool)
{
    pool->refused = 0;
    if (!pool->blocks) return;
    block *last = pool->blocks;
    while (last->next) last = last->next;
    pthread_mutex_lock(&spares_lock);
    last->next = spares;
    spares = pool->blocks;
    pthread_mutex_unlock(&spares_lock);
    pool->blocks = NULL;
    trim_spares(pool->device, MOST_SPARES,
                fp4_min(MOST_SPARE_BYTES, pool->device->memory_bytes / 4));
}

void *fp4_pool_upload(fp4_pool *pool, const void *from, int64_t bytes, fp4_status *status,
                      fp4_error *err)
{
    void *to = *status ? NULL : fp4_pool_take(pool, bytes);
    if (!*status) *status = fp4_pool_check(pool, err);
    if (!*status)
        *status = pool->device->backend->upload(pool->device, to, from, (size_t)bytes, err);
    return to;
}

fp4_status fp4_fetch(const fp4_device *device, const void *from, int64_t bytes, void **copy,
                     fp4_error *err)
{
    void *to = fp4_calloc(bytes, 1);
    fp4_status status = device->backend->finish(device, err);
    if (!status) status = device->backend->download(device, to, from, (size_t)bytes, err);
    if (status)
        free(to);
    else
        *copy = to;
    return status;
}
