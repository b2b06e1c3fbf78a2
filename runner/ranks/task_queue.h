/* The order in which rank 0 deals tasks out. */
#ifndef FP4_RUNNER_RANKS_TASK_QUEUE_H
#define FP4_RUNNER_RANKS_TASK_QUEUE_H

#include "runner/record/result_file.h"

typedef struct {
    fp4_task task;
    int64_t deaths; /* the most runs that have died with one of its items */
    double effort;
} fp4_card;

/* For free(). Large layers come first, so that ranks end together. What runs have died with comes
 * last, so that it keeps nothing else from being done. Replicated layers keep the job's order. */
fp4_card *fp4_make_deck(const fp4_result_file *file, int64_t *count);

#endif
