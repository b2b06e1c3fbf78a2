/* What the files that plan a layer share. Each check complains, and gives false, if it fails. */
#ifndef FP4_RUNNER_PLAN_SHAPES_H
#define FP4_RUNNER_PLAN_SHAPES_H

#include "runner/plan/group_sizes.h"
#include "runner/plan/tensors.h"

typedef struct {
    fp4_agenda *agenda;
    fp4_layer *layer;
    fp4_rows rows;
    const char *counted_by; /* the setting that first said how many groups there are */
} fp4_planner;

#define FP4_COMPLAIN(p, ...) fp4_layer_complain((p)->agenda, (p)->layer->settings, __VA_ARGS__)

typedef struct {
    char text[400];
} fp4_description;

/* "weight w:/experts is [8, 64, 32]", of the tensor that group `g` uses. */
fp4_description fp4_describe(const fp4_argument *argument, int g);

bool fp4_count_groups(fp4_planner *p, const char *setting, int64_t count);

/* Finds every tensor that the layer names, and with them the number of groups. */
bool fp4_find_arguments(fp4_planner *p);

/* Once the groups have their N. */
bool fp4_check_biases(fp4_planner *p);

/* Reads `topk_ids`, and sets every group's M. */
bool fp4_route(fp4_planner *p);

#endif
