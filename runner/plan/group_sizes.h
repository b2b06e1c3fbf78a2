/* A layer's `rows`: how many of the input's rows each group takes. */
#ifndef FP4_RUNNER_PLAN_GROUP_SIZES_H
#define FP4_RUNNER_PLAN_GROUP_SIZES_H

#include "runner/plan/plan.h"

typedef struct {
    int count;             /* of groups; 0 if the layer has no `rows` */
    const int64_t *counts; /* NULL until they are drawn */
} fp4_rows;

/* Takes them from the job or from their tensor. Complains, and gives false, if it cannot. */
bool fp4_rows_read(fp4_agenda *agenda, const fp4_settings *layer, fp4_rows *rows);

/* Sends each of `total` rows to one of `count` groups. The i-th most popular group, which may be
 * any, has a chance in proportion to i^-skew. */
void fp4_rows_draw(uint64_t key, double skew, int64_t total, int count, int64_t *counts);

#endif
