/* The cost model behind the choice of tiles. It knows the kernel and the device, and no shape.
 * Times are in nanoseconds, on the scale of an otherwise idle device. */
#ifndef FP4_KERNELS_SM90_COST_H
#define FP4_KERNELS_SM90_COST_H

#include "kernels/sm90/task.h"

/* A problem on a device. */
typedef struct {
    fp4_sm90_path path;
    const fp4_group *groups;
    int group_count, sides, blocks;
} fp4_sm90_work;

/* One stage whose weights come without delay. */
double fp4_sm90_stage_ns(fp4_sm90_path path, bool tall, int width);

/* What one stage's weights take to come from memory, while every block asks for some. */
double fp4_sm90_fetch_ns(const fp4_sm90_work *work);

/* What follows a task: storing a tile, storing partial sums, or adding those of other parts. */
double fp4_sm90_store_ns(bool tall, int width);
double fp4_sm90_partial_ns(bool tall, int width);
double fp4_sm90_reduce_ns(bool tall, int width, int others);

/* Moving one group's operands and output through memory. */
double fp4_sm90_memory_ns(const fp4_sm90_work *work, const fp4_group *group);

/* A whole launch, from the times of its busiest block and of the mean one. */
double fp4_sm90_launch_ns(bool tall, double longest, double mean, double memory_ns);

#endif
