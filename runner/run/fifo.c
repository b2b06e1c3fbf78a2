#include "runner/run/fifo.h"

#include <stdlib.h>
#include <time.h>

#include "quant/alloc.h"

void fp4_queue_init(fp4_queue *queue, int capacity)
{
    *queue = (fp4_queue){.items = fp4_calloc(capacity, sizeof(void *)), .capacity = capacity};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&queue->lock, NULL);
}

void fp4_queue_destroy(fp4_queue *queue)
{
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->lock);
    free(queue->items);
}

void fp4_queue_put(fp4_queue *queue, void *item)
{
    pthread_mutex_lock(&queue->lock);
    while (queue->count == queue->capacity) pthread_cond_wait(&queue->changed, &queue->lock);
    queue->items[(queue->first + queue->count++) % queue->capacity] = item;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

static void *take_by(fp4_queue *queue, const struct timespec *deadline, bool late)
{
    void *item = NULL;
    pthread_mutex_lock(&queue->lock);
    while (queue->count == 0 && !queue->closed && !late)
        late = deadline ? pthread_cond_timedwait(&queue->changed, &queue->lock, deadline)
                        : pthread_cond_wait(&queue->changed, &queue->lock);
    if (queue->count > 0) {
        item = queue->items[queue->first];
        queue->first = (queue->first + 1) % queue->capacity;
        queue->count--;
        pthread_cond_broadcast(&queue->changed);
    }
    pthread_mutex_unlock(&queue->lock);
    return item;
}

void *fp4_queue_take(fp4_queue *queue)
{
    return take_by(queue, NULL, false);
}

void *fp4_queue_take_within(fp4_queue *queue, long microseconds)
{
    enum { SECOND = 1000000000 };
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_nsec += 1000 * microseconds;
    deadline.tv_sec += deadline.tv_nsec / SECOND;
    deadline.tv_nsec %= SECOND;
    return take_by(queue, &deadline, microseconds == 0);
}

bool fp4_queue_has_ended(fp4_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    const bool ended = queue->closed && queue->count == 0;
    pthread_mutex_unlock(&queue->lock);
    return ended;
}

void fp4_queue_close(fp4_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->closed = true;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}
