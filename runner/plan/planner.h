/* What the files that plan a layer share. Nothing outside runner/plan/ needs it. */
#ifndef FP4_RUNNER_PLAN_PLANNER_H
#define FP4_RUNNER_PLAN_PLANNER_H

#include "runner/plan/plan.h"

/* --- A layer's `rows`: how many of the input's rows each group takes. */

typedef struct {
    int count;             /* of groups; 0 if the layer has no `rows` */
    const int64_t *counts; /* NULL until they are drawn */
} fp4_group_sizes;

/* Takes them from the job or from their tensor. Complains, and gives false, if it cannot. */
bool fp4_read_group_sizes(fp4_job_plan *plan, const fp4_settings *layer, fp4_group_sizes *rows);

/* Sends each of `total` rows to one of `count` groups. The i-th most popular group, which may be
 * any, has a chance in proportion to i^-skew. */
void fp4_draw_group_sizes(uint64_t key, double skew, int64_t total, int count, int64_t *counts);

/* --- Finds the tensors that a layer names. Each call complains, and gives false, if it cannot. */

/* Records "FILE:LINE: layer NAME: message" for the layer's setting of that name. Returns false. */
bool fp4_diagnose_layer(fp4_job_plan *plan, const fp4_settings *layer, const char *setting,
                        const char *format, ...) FP4_PRINTF(4, 5);

/* Looks up "alias:name", which the setting `role` gave. The agenda owns the tensor's name. */
bool fp4_find_tensor(fp4_job_plan *plan, const fp4_settings *layer, const char *role,
                     const char *reference, bool integers, fp4_tensor *tensor);

/* Fills in an argument that has its setting and its count. */
bool fp4_find_argument(fp4_job_plan *plan, const fp4_settings *layer, const char *template,
                       fp4_argument *argument);

/* The key of the random data that belongs to one setting of a layer. */
uint64_t fp4_layer_key(const fp4_settings *layer, const char *role);

/* --- What the files that plan a layer share. Each check complains, and gives false, if it fails.
 */

typedef struct {
    fp4_job_plan *plan;
    fp4_layer_plan *layer;
    fp4_group_sizes rows;
    const char *counted_by; /* the setting that first said how many groups there are */
} fp4_planner;

#define FP4_DIAGNOSE(p, ...) fp4_diagnose_layer((p)->plan, (p)->layer->settings, __VA_ARGS__)

typedef struct {
    char text[400];
} fp4_description;

/* "weight w:/experts is [8, 64, 32]", of the tensor that group `g` uses. */
fp4_description fp4_describe_argument(const fp4_argument *argument, int g);

bool fp4_count_groups(fp4_planner *p, const char *setting, int64_t count);

/* Finds every tensor that the layer names, and with them the number of groups. */
bool fp4_find_arguments(fp4_planner *p);

/* Once the groups have their N. */
bool fp4_check_biases(fp4_planner *p);

/* Reads `topk_ids`, and sets every group's M. */
bool fp4_plan_routing(fp4_planner *p);

/* Complains, and gives false, if they do not. */
bool fp4_plan_layer(fp4_job_plan *plan, const fp4_settings *settings, fp4_layer_plan *layer);

#endif
