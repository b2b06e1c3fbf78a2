/* What the files that plan a layer share. The rest of the runner uses plan.h. */
#ifndef FP4_RUNNER_PLAN_PLANNER_H
#define FP4_RUNNER_PLAN_PLANNER_H

#include "runner/plan/plan.h"

/* --- The sizes of a layer's groups, which its setting `rows` gives. */

typedef struct {
    int count;             /* of groups; 0 if the layer has no `rows` */
    const int64_t *counts; /* NULL until they are drawn, if they are random */
} fp4_group_sizes;

/* Reads the sizes from the job, or from the tensor that it names. On failure it records a
 * diagnostic and returns false. */
bool fp4_read_group_sizes(fp4_job_plan *plan, const fp4_settings *layer, fp4_group_sizes *rows);

/* Assigns each of `total` rows to one of `count` groups at random. The i-th most popular group has
 * a chance in proportion to i^-skew, and the order of popularity is shuffled. */
void fp4_draw_group_sizes(uint64_t key, double skew, int64_t total, int count, int64_t *counts);

/* Gives each token `slots` different experts of `count`, with a skew like that of trained models.
 */
void fp4_draw_routing(uint64_t key, int64_t tokens, int64_t slots, int count, int64_t *ids);

/* How many of a layer's first tokens a fit may use, if the layer has no `calibration`. The last
 * eighth is held out. Neighbouring tokens are alike, so every eighth would flatter. */
static inline int64_t fp4_without_held_out(int64_t tokens)
{
    return tokens - fp4_ceil_div(tokens, 8);
}

/* --- Finds the tensors that a layer names. On failure, each call records a diagnostic and returns
 * false. */

/* Records "FILE:LINE: layer NAME: message" for the layer's setting of that name. Returns false. */
bool fp4_diagnose_layer(fp4_job_plan *plan, const fp4_settings *layer, const char *setting,
                        const char *format, ...) FP4_PRINTF(4, 5);

/* Looks up the `reference` "alias:name", which the setting `role` gave. The plan owns the tensor's
 * name. */
bool fp4_find_tensor(fp4_job_plan *plan, const fp4_settings *layer, const char *role,
                     const char *reference, bool integers, fp4_tensor *tensor);

/* Finds the tensors of an argument whose `setting` and `count` are set. */
bool fp4_find_argument(fp4_job_plan *plan, const fp4_settings *layer, const char *template,
                       fp4_argument *argument);

/* The seed for the random data of one setting of a layer. */
uint64_t fp4_layer_key(const fp4_settings *layer, const char *role);

/* --- The steps of planning a layer. On failure, each records a diagnostic and returns false. */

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

/* Describes the tensor that group `g` uses, as in "weight w:/experts is [8, 64, 32]". */
fp4_description fp4_describe_argument(const fp4_argument *argument, int g);

bool fp4_count_groups(fp4_planner *p, const char *setting, int64_t count);

/* Finds every tensor that the layer names, and with them the number of groups. */
bool fp4_find_arguments(fp4_planner *p);

/* Checks the shapes of the biases. The groups' N must be set first. */
bool fp4_check_biases(fp4_planner *p);

/* Reads `topk_ids`, and sets every group's M. */
bool fp4_plan_routing(fp4_planner *p);

/* Takes in what a checkpoint stores beside the weights: the maxima for recipes that ask for them,
 * and the factors for the input's columns. For those maxima the layer gets its own copy of its
 * settings. The shapes must have been checked. */
bool fp4_take_input_scales(fp4_planner *p);

/* Runs all the steps: turns a layer's settings into its groups, and checks that its shapes
 * agree. */
bool fp4_plan_layer(fp4_job_plan *plan, const fp4_settings *settings, fp4_layer_plan *layer);

#endif
