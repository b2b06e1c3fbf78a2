/* Turns a layer's settings into a list of groups, and checks that its shapes agree. */
#ifndef FP4_RUNNER_PLAN_LAYER_PLAN_H
#define FP4_RUNNER_PLAN_LAYER_PLAN_H

#include "runner/plan/plan.h"

/* Complains, and gives false, if they do not. */
bool fp4_layer_plan(fp4_agenda *agenda, const fp4_settings *settings, fp4_layer *layer);

/* The layer has an output for each tensor of its input. */
fp4_dims fp4_layer_output_dims(const fp4_layer *layer, int index);

int64_t fp4_layer_output_count(const fp4_layer *layer);

/* A tensor's shape as kernels see it: weights are [.., N, K], and one side of a fused tensor. */
fp4_dims fp4_argument_dims(const fp4_argument *argument, int tensor);

/* How a stage's weights are stored; bf16 if they differ. */
fp4_stored fp4_stage_stored(const fp4_layer *layer, int stage);

/* Whether they are quantized already, in a form that the recipe can run as it is. */
bool fp4_keeps_own_bytes(const fp4_layer *layer, int stage, const fp4_named_recipe *recipe);

#endif
