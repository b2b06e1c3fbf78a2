/* A job whose tensors are found and whose shapes agree: all that is known before any work. */
#ifndef FP4_RUNNER_PLAN_PLAN_H
#define FP4_RUNNER_PLAN_PLAN_H

#include "io/source.h"
#include "kernels/problem.h"
#include "runner/job/job.h"

/* What a tensor is to its layer. A plain product's `weight` and `bias` stand where the gate's do.
 */
typedef enum {
    FP4_INPUT,
    FP4_GATE,
    FP4_UP,
    FP4_DOWN,
    FP4_CALIBRATION, /* these become bf16 */
    FP4_GATE_BIAS,
    FP4_UP_BIAS,
    FP4_DOWN_BIAS,
    FP4_TOPK_WEIGHTS, /* and these fp32 */
    FP4_ROLE_COUNT
} fp4_role;

static inline bool fp4_is_weights(fp4_role role)
{
    return role >= FP4_GATE && role <= FP4_DOWN;
}

typedef struct {
    const char *role;    /* its name in the result */
    const char *setting; /* that gave it */
    int count;           /* of tensors: 1, one for each group, or 0 if the layer has none */
    fp4_tensor *tensors;
    const char **references; /* alias:name */
    int stacked;             /* G, for weights in one [G, N, K] tensor; otherwise 0 */
    bool per_group;          /* its name has {g} */
    bool transposed;
    bool fused, second; /* its tensors hold gate and up, and it is the up side */
} fp4_argument;

/* One product of a layer. */
typedef struct {
    int sides;
    fp4_role weights, biases; /* of its first side */
    fp4_group *groups;
} fp4_gemm_plan;

typedef struct {
    int64_t tokens, slots;
    int64_t rows;              /* one for each slot that is used */
    const int64_t *slot_rows;  /* [tokens][slots]; -1 for an unused one */
    const int64_t *row_tokens; /* [rows] */
} fp4_routing_plan;

typedef struct {
    const fp4_settings *settings;
    fp4_argument arguments[FP4_ROLE_COUNT];
    bool grouped;
    int group_count, gemm_count;
    fp4_gemm_plan gemms[2];
    fp4_routing_plan routing; /* with `topk_ids` */
    int64_t first_item, item_count;
} fp4_layer_plan;

static inline const fp4_gemm_plan *fp4_last_gemm(const fp4_layer_plan *layer)
{
    return &layer->gemms[layer->gemm_count - 1];
}

/* What a row of the result is about. Items go by layer, recipe, kernel and replica. */
typedef struct {
    const fp4_layer_plan *layer;
    const fp4_named_recipe *recipe;
    const char *kernel; /* one of those of `--kernel all`; otherwise NULL */
    int replica;
    int variant; /* counts the recipe's kernels and replicas; only the first saves tensors */
} fp4_item;

typedef struct {
    fp4_job job;
    fp4_source **sources; /* for each of the job's inputs; NULL if it could not be opened */
    fp4_layer_plan *layers;
    int layer_count;
    fp4_item *items;
    int64_t item_count;
} fp4_job_plan;

/* False if agenda->job.complaints has anything. Reads no tensor data but routing. Free the agenda
 * either way, and do not move it. */
bool fp4_plan_job(fp4_job_plan *plan, const fp4_job_request *request);

/* Gives the name of the `index`-th kernel that fits the item, and NULL after the last. */
typedef const char *fp4_kernel_lister(const void *context, const fp4_item *item, int index);

/* Lists the items anew. At first there is one replica, and no lister. */
fp4_status fp4_list_items(fp4_job_plan *plan, int replicas, fp4_kernel_lister *lister,
                          const void *context, fp4_error *err);

void fp4_job_plan_free(fp4_job_plan *plan);

/* --- Turns a layer's settings into a list of groups, and checks that its shapes agree. */

/* The layer has an output for each tensor of its input. */
fp4_dims fp4_layer_output_dims(const fp4_layer_plan *layer, int index);

int64_t fp4_layer_output_count(const fp4_layer_plan *layer);

/* A tensor's shape as kernels see it: weights are [.., N, K], and one side of a fused tensor. */
fp4_dims fp4_argument_dims(const fp4_argument *argument, int tensor);

/* How a stage's weights are stored; bf16 if they differ. */
fp4_stored fp4_gemm_stored_type(const fp4_layer_plan *layer, int gemm);

/* Whether they are quantized already, in a form that the recipe can run as it is. */
bool fp4_runs_prequantized(const fp4_layer_plan *layer, int gemm, const fp4_named_recipe *recipe);

/* --- What a layer will read, compute and hold. Doubles, since sums over a job may be of any size.
 */

/* A stage as a problem that has no operands yet. */
fp4_problem fp4_gemm_problem(const fp4_layer_plan *layer, int gemm);

/* Bytes that come from files. */
double fp4_layer_read_bytes(const fp4_layer_plan *layer);

/* An estimate of the device memory that the layer needs when it runs alone. */
double fp4_layer_memory(const fp4_layer_plan *layer);

/* A measure of how long it takes, good enough to start the largest layers first. */
double fp4_layer_cost(const fp4_layer_plan *layer);

#endif
