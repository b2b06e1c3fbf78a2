/* What computing an item leaves for the writer. */
#ifndef FP4_RUNNER_RUN_OUTCOME_H
#define FP4_RUNNER_RUN_OUTCOME_H

#include "runner/plan/item.h"
#include "runner/ranks/rank_context.h"
#include "runner/run/pass.h"

/* The bytes of one of the item's datasets. */
typedef struct {
    fp4_dataset_kind kind;
    const void *from;
    bool on_device;
    int64_t bytes;
} fp4_payload;

typedef struct {
    const fp4_item *item;
    bool ends_task;
    fp4_result_row row;

    void *output;
    bool on_device;     /* whether that is, with the codes and the scales */
    double *samples[2]; /* of the GEMMs and of the baseline */
    fp4_group_row *groups;
    fp4_trace_row *trace;
    fp4_share_row *shares; /* this and the next two are for experts that are spread over ranks */
    int64_t *traffic, *placement;
    fp4_payload *payloads; /* in the order of fp4_item_datasets() */
    int payload_count;
    fp4_pool pool;
    fp4_arena arena;
    fp4_mapped_tempfile tempfile;
} fp4_outcome;

fp4_outcome *fp4_outcome_new(const fp4_rank_context *rank_ctx, const fp4_item *item);

/* Lists the payloads, after which the outcome no longer needs the pass. */
void fp4_outcome_pack(fp4_outcome *outcome, const fp4_pass *pass);

void fp4_outcome_free(fp4_outcome *outcome);

#endif
