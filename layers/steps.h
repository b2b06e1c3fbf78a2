/* How a layer is computed: a list of steps, written down once. fp4_layer_run() queues them all,
 * and the runner's timer some at a time. A step that a layer does not need queues nothing. */
#ifndef FP4_LAYERS_STEPS_H
#define FP4_LAYERS_STEPS_H

#include "layers/layer.h"

typedef enum {
    FP4_STEP_ROUTE,    /* sorts the rows by group, and schedules the GEMMs' tiles */
    FP4_STEP_SCAN,     /* finds the input's maxima, in the router's launch if it can */
    FP4_STEP_QUANTIZE, /* and gathers the tokens, for a kernel that packs them */
    FP4_STEP_GEMM,
    FP4_STEP_EPILOGUE, /* the biases and the activation, for a kernel that lacks them */
    FP4_STEP_SCAN_MIDDLE,
    FP4_STEP_QUANTIZE_MIDDLE,
    FP4_STEP_DOWN_GEMM,
    FP4_STEP_DOWN_EPILOGUE,
    FP4_STEP_COMBINE, /* adds up each token's rows */
} fp4_step;

enum { FP4_STEPS_OF_A_GEMM = FP4_STEP_SCAN_MIDDLE - FP4_STEP_SCAN };

/* One of the first GEMM's steps, for that GEMM or the second. */
static inline fp4_step fp4_step_of(int gemm, fp4_step step)
{
    return (fp4_step)(step + gemm * FP4_STEPS_OF_A_GEMM);
}

/* A layer with the addresses of one run. */
typedef struct {
    fp4_queue *queue;
    int gemm_count;
    fp4_gemm_run gemms[2]; /* each has its bf16 inputs and its output */
    fp4_combiner combiner; /* zeroed if the layer needs none */
} fp4_run;

/* The arguments must be valid. */
void fp4_bind_run(fp4_run *run, const fp4_layer *layer, const fp4_layer_args *args, void *workspace,
                  fp4_queue *queue);

/* Queues the steps from `first` to `last`. The earlier ones must have finished, at some time. */
void fp4_queue_steps(const fp4_run *run, fp4_step first, fp4_step last);

#endif
