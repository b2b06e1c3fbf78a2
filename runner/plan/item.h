/* What the result file holds for an item. */
#ifndef FP4_RUNNER_PLAN_ITEM_H
#define FP4_RUNNER_PLAN_ITEM_H

#include "io/result/builder.h"
#include "runner/plan/plan.h"

/* If there are more timing samples than this, an evenly spaced subset is saved. */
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
    FP4_DATASET_SHARES,
    FP4_DATASET_TRAFFIC,
    FP4_DATASET_PLACEMENT,
} fp4_dataset_kind;

typedef struct {
    fp4_dataset_kind kind;
    fp4_role argument;
    int tensor; /* its index among the argument's tensors, where that applies */
    fp4_element element;
    fp4_dims dims;
} fp4_dataset;

/* The FP4_SAVE_ bits of what the item saves. */
static inline int fp4_item_saves(const fp4_item *item)
{
    return item->variant == 0 ? item->layer->settings->save : 0;
}

/* How many samples of a sustained run go into the trace; 0 if the layer has no `duration`. */
int fp4_trace_points(const fp4_settings *settings);

/* Lists the item's datasets, in the order of the result file's `offsets`. The caller frees them. */
fp4_dataset *fp4_item_datasets(const fp4_item *item, int *count);

int64_t fp4_dataset_bytes(const fp4_dataset *dataset);

/* The dataset's path in the result file, which the caller frees. */
char *fp4_dataset_path(const fp4_item *item, const fp4_dataset *dataset);

/* Fills in the item's pending row, with its fingerprint. */
void fp4_item_row(const fp4_item *item, fp4_result_row *row);

/* What a row's `notes` can say, besides how each tensor was converted. */
typedef enum {
    FP4_NOTE_PRE_QUANT_SCALE,
    FP4_NOTE_UNUSED_INPUT_SCALE,
    FP4_NOTE_UNUSED_DOWN_SCALE,
    FP4_NOTE_OTHER_KERNEL,
    FP4_NOTE_PIECES,
    FP4_NOTE_DYNAMIC_FALLBACK,
    FP4_NOTE_HELD_OUT,
    FP4_NOTE_ESTIMATE,
    FP4_NOTE_NO_TOKENS, /* this and the next three are in the order of the FP4_FIT_ bits */
    FP4_NOTE_FEW_TOKENS,
    FP4_NOTE_DEAD_CHANNELS,
    FP4_NOTE_NOT_FACTORED,
    FP4_NOTE_COUNT,
} fp4_note;

/* A row has room for every note, once. */
void fp4_row_note(fp4_result_row *row, fp4_note note);

/* --- Hashes that tell whether a saved result is still valid, and whether ranks agree. */

/* A hash of all that an item's result depends on but the data in files: its settings, the version
 * of the arithmetic, and each tensor's name, shape and type. It omits folders, aliases, the back
 * end, the kernel and the number of ranks, so that a run may resume elsewhere. */
uint64_t fp4_settings_checksum(const fp4_item *item);

/* The same with any kernel of `--kernel all`, and with each file's size and modification time. Rows
 * of release 0.1.0 have nothing else, so it must stay as it is. */
uint64_t fp4_fingerprint(const fp4_item *item);

/* A hash of the fp4_tensor_stamp() of all the layer's tensors. */
uint64_t fp4_layer_stamp(const fp4_layer_plan *layer);

/* A hash of the items and settings on which ranks must agree in order to share one result file. */
uint64_t fp4_job_plan_hash(const fp4_job_plan *plan);

#endif
