#include "runner/run/fifo.h"

#include <stdlib.h>
#include <time.h>

#include "quant/alloc.h"

void fp4_fifo_init(fp4_fifo *fifo, int capacity)
{
    *fifo = (fp4_fifo){.items = fp4_calloc(capacity, sizeof(void *)), .capacity = capacity};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&fifo->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&fifo->lock, NULL);
}

void fp4_fifo_destroy(fp4_fifo *fifo)
{
    pthread_cond_destroy(&fifo->changed);
    pthread_mutex_destroy(&fifo->lock);
    free(fifo->items);
}

void fp4_fifo_put(fp4_fifo *fifo, void *item)
{
    pthread_mutex_lock(&fifo->lock);
    while (fifo->count == fifo->capacity) pthread_cond_wait(&fifo->changed, &fifo->lock);
    fifo->items[(fifo->first + fifo->count++) % fifo->capacity] = item;
    pthread_cond_broadcast(&fifo->changed);
    pthread_mutex_unlock(&fifo->lock);
}

static void *take_by(fp4_fifo *fifo, const struct timespec *deadline, bool late)
{
    void *item = NULL;
    pthread_mutex_lock(&fifo->lock);
    while (fifo->count == 0 && !fifo->closed && !late)
        late = deadline ? pthread_cond_timedwait(&fifo->changed, &fifo->lock, deadline)
                        : pthread_cond_wait(&fifo->changed, &fifo->lock);
    if (fifo->count > 0) {
        item = fifo->items[fifo->first];
        fifo->first = (fifo->first + 1) % fifo->capacity;
        fifo->count--;
        pthread_cond_broadcast(&fifo->changed);
    }
    pthread_mutex_unlock(&fifo->lock);
    return item;
}

void *fp4_fifo_take(fp4_fifo *fifo)
{
    return take_by(fifo, NULL, false);
}

void *fp4_fifo_take_within(fp4_fifo *fifo, long microseconds)
{
    enum { SECOND = 1000000000 };
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_nsec += 1000 * microseconds;
    deadline.tv_sec += deadline.tv_nsec / SECOND;
    deadline.tv_nsec %= SECOND;
    return take_by(fifo, &deadline, microseconds == 0);
}

bool fp4_fifo_has_ended(fp4_fifo *fifo)
{
    pthread_mutex_lock(&fifo->lock);
    const bool ended = fifo->closed && fifo->count == 0;
    pthread_mutex_unlock(&fifo->lock);
    return ended;
}

void fp4_fifo_close(fp4_fifo *fifo)
{
    pthread_mutex_lock(&fifo->lock);
    fifo->closed = true;
    pthread_cond_broadcast(&fifo->changed);
    pthread_mutex_unlock(&fifo->lock);
}
