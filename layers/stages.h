/* How a layer is computed when its experts are spread over ranks: its steps (layers/steps.h) with
 * the exchanges round them. A layer on one rank queues work only in FP4_STAGE_EXPERTS. */
#ifndef FP4_LAYERS_STAGES_H
#define FP4_LAYERS_STAGES_H

#include "layers/steps.h"

typedef enum {
    FP4_STAGE_SCAN,       /* sorts this rank's tokens by their experts' ranks, and finds maxima */
    FP4_STAGE_INPUT_MAX,  /* a callback, for a tensor scale that is not static */
    FP4_STAGE_QUANTIZE,   /* each token once */
    FP4_STAGE_PACK,       /* into records */
    FP4_STAGE_DISPATCH,   /* a callback */
    FP4_STAGE_UNPACK,     /* into the first GEMM's input */
    FP4_STAGE_EXPERTS,    /* all steps, or those up to the middle's maximum if that is shared */
    FP4_STAGE_MIDDLE_MAX, /* a callback, in that case */
    FP4_STAGE_DOWN,       /* the other steps, in that case */
    FP4_STAGE_COMBINE,    /* a callback, which brings the sums back */
    FP4_STAGE_SUM,        /* adds up each token's sums, in the order of its slots */
    FP4_STAGE_COUNT
} fp4_stage;

static inline bool fp4_is_callback(fp4_stage stage)
{
    return stage == FP4_STAGE_INPUT_MAX || stage == FP4_STAGE_DISPATCH ||
           stage == FP4_STAGE_MIDDLE_MAX || stage == FP4_STAGE_COMBINE;
}

/* A layer with the addresses of one run. Without an exchange it has only its steps. */
typedef struct {
    fp4_run steps;
    const fp4_exchange_plan *exchange;
    fp4_sender sender;
    fp4_operand tokens, converted, middle;
    fp4_records records[2]; /* by direction */
    int32_t *ids;           /* these two are of the received tokens */
    float *weights;
    fp4_combiner adder;
} fp4_staged_run;

/* The arguments must be valid. */
void fp4_bind_stages(fp4_staged_run *run, const fp4_layer *layer, const fp4_layer_args *args,
                     void *workspace, fp4_queue *queue);

/* Whether a stage queues anything. All ranks agree on that. */
bool fp4_has_stage(const fp4_staged_run *run, fp4_stage stage);

/* Queues the stages from `first` to `last`. A callback's failure goes into the queue. */
void fp4_queue_stages(const fp4_staged_run *run, fp4_stage first, fp4_stage last);

#endif
