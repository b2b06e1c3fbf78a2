#include "kernels/pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MOST_CACHED = 256, MOST_CACHED_BYTES = 1 << 30 };

typedef struct fp4_pool_block {
    struct fp4_pool_block *next;
    void *memory;
    int64_t bytes;
} block;

struct fp4_allocator {
    pthread_mutex_t lock;
    block *cached; /* newest first */
    int most_cached;
    atomic_llong held; /* bytes, with the cached blocks */
};

static block *take_cached(struct fp4_allocator *allocator, int64_t bytes)
{
    pthread_mutex_lock(&allocator->lock);
    block **link = &allocator->cached;
    while (*link && (*link)->bytes != bytes) link = &(*link)->next;
    block *found = *link;
    if (found) *link = found->next;
    pthread_mutex_unlock(&allocator->lock);
    return found;
}

/* Keeps the newest cached blocks, as far as they fit the limits. */
static void trim_cache(const fp4_device *device, int count, int64_t bytes)
{
    struct fp4_allocator *allocator = device->allocator;
    pthread_mutex_lock(&allocator->lock);
    for (block **link = &allocator->cached; *link;) {
        block *cached = *link;
        if (count > 0 && cached->bytes <= bytes) {
            count--;
            bytes -= cached->bytes;
            link = &cached->next;
        } else {
            *link = cached->next;
            device->backend->release(device, cached->memory);
            allocator->held -= cached->bytes;
            free(cached);
        }
    }
    pthread_mutex_unlock(&allocator->lock);
}

struct fp4_allocator *fp4_allocator_create(void)
{
    struct fp4_allocator *allocator = calloc(1, sizeof *allocator);
    if (allocator) pthread_mutex_init(&allocator->lock, NULL);
    return allocator;
}

void fp4_allocator_destroy(const fp4_device *device)
{
    if (!device->allocator) return;
    trim_cache(device, 0, 0);
    pthread_mutex_destroy(&device->allocator->lock);
    free(device->allocator);
}

void fp4_allocator_cache_blocks(const fp4_device *device)
{
    device->allocator->most_cached = MOST_CACHED;
}

/* The limit may be a cap. And a host that overcommits would grant more, and kill the process when
 * that is touched. */
static void *allocate_within_limit(const fp4_device *device, int64_t bytes)
{
    atomic_llong *held = &device->allocator->held;
    const bool fits = atomic_fetch_add(held, bytes) + bytes <= device->memory_bytes;
    void *memory = fits ? device->backend->alloc(device, (size_t)bytes) : NULL;
    if (!memory) *held -= bytes;
    return memory;
}

static block *allocate(const fp4_device *device, int64_t bytes)
{
    block *fresh = malloc(sizeof *fresh);
    if (!fresh) return NULL;
    *fresh = (block){.memory = allocate_within_limit(device, bytes), .bytes = bytes};
    if (!fresh->memory) {
        trim_cache(device, 0, 0);
        fresh->memory = allocate_within_limit(device, bytes);
    }
    if (fresh->memory) return fresh;
    free(fresh);
    return NULL;
}

void *fp4_pool_take(fp4_pool *pool, int64_t bytes)
{
    if (pool->refused) return NULL;
    bytes = fp4_max(bytes, 1);
    block *taken = take_cached(pool->device->allocator, bytes);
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
    struct fp4_allocator *allocator = pool->device->allocator;
    block *last = pool->blocks;
    while (last->next) last = last->next;
    pthread_mutex_lock(&allocator->lock);
    last->next = allocator->cached;
    allocator->cached = pool->blocks;
    pthread_mutex_unlock(&allocator->lock);
    pool->blocks = NULL;
    trim_cache(pool->device, allocator->most_cached,
               fp4_min(MOST_CACHED_BYTES, pool->device->memory_bytes / 4));
}

void fp4_pool_adopt(fp4_pool *pool, fp4_pool *other)
{
    block **end = &pool->blocks;
    while (*end) end = &(*end)->next;
    *end = other->blocks;
    other->blocks = NULL;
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

void *fp4_host_array(int64_t count, size_t size, fp4_status *status, fp4_error *err)
{
    void *array = *status ? NULL : calloc(fp4_max(count, 1), size);
    if (!*status && !array) *status = fp4_fail(err, FP4_ERR_MEMORY, FP4_NO_HOST_MEMORY);
    return array;
}

fp4_status fp4_fetch(fp4_queue *queue, const void *from, int64_t bytes, void **copy, fp4_error *err)
{
    const fp4_backend *backend = queue->device->backend;
    fp4_status status = backend->finish(queue, err);
    void *to = fp4_host_array(bytes, 1, &status, err);
    if (!status) status = backend->download(queue->device, to, from, (size_t)bytes, err);
    if (status)
        free(to);
    else
        *copy = to;
    return status;
}
