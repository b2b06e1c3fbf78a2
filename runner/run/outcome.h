/* What computing an item leaves for the writer. */
#ifndef FP4_RUNNER_RUN_OUTCOME_H
#define FP4_RUNNER_RUN_OUTCOME_H

#include "runner/plan/item.h"
#include "runner/run/pass.h"

/* The bytes of one of the item's datasets. */
typedef struct {
    fp4_part part;
    const void *from;
    bool on_device;
    int64_t bytes;
} fp4_payload;

typedef struct {
    const fp4_layer *layer;
    int recipe;
    fp4_row row;

    void *output;       /* on the device */
    double *samples[2]; /* of the product and of the baseline */
    fp4_group_row *groups;
    fp4_payload *payloads; /* in the order of fp4_item_datasets() */
    int payload_count;
    fp4_pool pool;
    fp4_arena arena;
} fp4_outcome;

fp4_outcome *fp4_outcome_new(const fp4_device *device, const fp4_layer *layer, int recipe);

/* Lists the payloads, after which the outcome no longer needs the pass. */
void fp4_outcome_pack(fp4_outcome *outcome, const fp4_pass *pass);

void fp4_outcome_free(fp4_outcome *outcome);

#endif
