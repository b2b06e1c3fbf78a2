/* A first-in, first-out queue of pointers between threads. */
#ifndef FP4_RUNNER_RUN_FIFO_H
#define FP4_RUNNER_RUN_FIFO_H

#include <pthread.h>
#include <stdbool.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    void **items;
    int capacity, first, count;
    bool closed;
} fp4_queue;

void fp4_queue_init(fp4_queue *queue, int capacity);
void fp4_queue_destroy(fp4_queue *queue);

/* Waits for room. */
void fp4_queue_put(fp4_queue *queue, void *item);

/* Waits for an item. NULL once the queue is closed and empty. */
void *fp4_queue_take(fp4_queue *queue);

/* Likewise, but NULL too if nothing has come within that time. */
void *fp4_queue_take_within(fp4_queue *queue, long microseconds);

/* Whether it is closed and empty. */
bool fp4_queue_has_ended(fp4_queue *queue);

/* Says that nothing more will be put. */
void fp4_queue_close(fp4_queue *queue);

#endif
