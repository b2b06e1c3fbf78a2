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
} fp4_fifo;

void fp4_fifo_init(fp4_fifo *fifo, int capacity);
void fp4_fifo_destroy(fp4_fifo *fifo);

/* Waits for room. */
void fp4_fifo_put(fp4_fifo *fifo, void *item);

/* Waits for an item. NULL once the queue is closed and empty. */
void *fp4_fifo_take(fp4_fifo *fifo);

/* Likewise, but NULL too if nothing has come within that time. */
void *fp4_fifo_take_within(fp4_fifo *fifo, long microseconds);

/* Whether it is closed and empty. */
bool fp4_fifo_has_ended(fp4_fifo *fifo);

/* Says that nothing more will be put. */
void fp4_fifo_close(fp4_fifo *fifo);

#endif
