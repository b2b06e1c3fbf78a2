/* A rank's three threads, which overlap reading, computing and writing.
 *
 *   tasks  --> load --> loaded --> compute --> outcomes --> write --> messages
 *                ^------------------------ permits -----------'
 *
 * A layer takes a permit before it is read, which bounds the memory. One that is timed, spread
 * over ranks, or large beside the device's memory, takes them all and runs alone. */
#ifndef FP4_RUNNER_RUN_PIPELINE_H
#define FP4_RUNNER_RUN_PIPELINE_H

#include "runner/plan/plan.h"
#include "runner/record/result_file.h"

enum { FP4_LAYERS_IN_FLIGHT = 3, FP4_MAX_TASKS = 2 * FP4_LAYERS_IN_FLIGHT };

typedef struct fp4_pipeline fp4_pipeline;

/* All ranks start one together. From now on only the pipeline may use HDF5 and the device. */
fp4_pipeline *fp4_pipeline_start(const fp4_rank_context *rank_ctx, const fp4_result_file *file);

void fp4_pipeline_add(fp4_pipeline *pipeline, const fp4_task *task);

/* Answers a message that says `ready`. */
void fp4_pipeline_go(fp4_pipeline *pipeline);

typedef struct {
    uint64_t activity_count; /* changes as long as its work moves */
    int64_t item;            /* the latest that it has begun on; -1 if it has nothing to do */
    bool exchanging;         /* it may be waiting for another rank */
} fp4_activity;

fp4_activity fp4_pipeline_activity(fp4_pipeline *pipeline);

/* The next message, for free(); NULL if none has come within that time. */
fp4_result_message *fp4_pipeline_next_message(fp4_pipeline *pipeline, long microseconds);

/* Drops the work that has not begun. */
void fp4_pipeline_stop(fp4_pipeline *pipeline);

/* Whether it has stopped, and its last message is taken. Only then may it be freed. */
bool fp4_pipeline_has_ended(fp4_pipeline *pipeline);
void fp4_pipeline_free(fp4_pipeline *pipeline);

/* --- The rows of `--kernel all`. */

/* An fp4_kernel_lister whose context is the device. It goes by shapes and formats alone. */
const char *fp4_kernel_that_fits(const void *device, const fp4_item *item, int index);

#endif
