/* What the result file holds for an item. */
#ifndef FP4_RUNNER_PLAN_ITEM_H
#define FP4_RUNNER_PLAN_ITEM_H

#include "io/result/builder.h"
#include "runner/plan/plan.h"

/* More samples than this are thinned evenly. */
enum { FP4_MAX_SAMPLES = 4096 };

typedef enum {
    FP4_DATASET_OUTPUT,
    FP4_DATASET_CODES,
    FP4_DATASET_SCALES,
    FP4_DATASET_TENSOR_SCALE,
    FP4_DATASET_AMAX,
    FP4_DATASET_MIDDLE_AMAX,
    FP4_DATASET_GEMM_SAMPLES,
    FP4_DATASET_BASELINE_SAMPLES,
    FP4_DATASET_TRACE,
    FP4_DATASET_GROUPS,
} fp4_dataset_kind;

typedef struct {
    fp4_dataset_kind kind;
    fp4_role argument;
    int tensor; /* which of the layer's it belongs to, where that applies */
    fp4_element element;
    fp4_dims dims;
} fp4_dataset;

/* The FP4_SAVE_ bits of what the item saves. */
static inline int fp4_item_saves(const fp4_item *item)
{
    return item->variant == 0 ? item->layer->settings->save : 0;
}

/* How many moments of a sustained run are recorded; 0 if it has no `duration`. */
int fp4_trace_points(const fp4_settings *settings);

/* The item's datasets, for free(), in the order in which their offsets are listed. */
fp4_dataset *fp4_item_datasets(const fp4_item *item, int *count);

int64_t fp4_dataset_bytes(const fp4_dataset *dataset);

/* Its path in the result file, for free(). */
char *fp4_dataset_path(const fp4_item *item, const fp4_dataset *dataset);

/* The item's row before it has run, with its fingerprint. */
void fp4_item_row(const fp4_item *item, fp4_result_row *row);

void fp4_row_note(fp4_result_row *row, const char *note);

/* --- What an item's result depends on, as one hash. */

/* Covers the item's settings, the version of the arithmetic, and each tensor's name, shape and
 * type with its file's size and time; not folders, aliases, the back end or the number of ranks. */
uint64_t fp4_fingerprint(const fp4_item *item);

/* Covers only what ranks must agree on to share one result file: names and shapes. */
uint64_t fp4_job_plan_hash(const fp4_job_plan *plan);

#endif
