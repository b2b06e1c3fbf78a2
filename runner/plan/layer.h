/* Turns a layer's settings into a list of groups, and checks that its shapes agree. */
#ifndef FP4_RUNNER_PLAN_LAYER_H
#define FP4_RUNNER_PLAN_LAYER_H

#include "runner/plan/agenda.h"

/* Complains, and gives false, if they do not. */
bool fp4_layer_plan(fp4_agenda *agenda, const fp4_settings *settings, fp4_layer *layer);

/* The layer has an output for each tensor of its input. */
fp4_dims fp4_layer_output_dims(const fp4_layer *layer, int index);

#endif
