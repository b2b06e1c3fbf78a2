/* The plan of a job: its tensors found, its shapes checked, and its items listed. This is all that
 * is known before any tensor is loaded. */
#ifndef FP4_RUNNER_PLAN_PLAN_H
#define FP4_RUNNER_PLAN_PLAN_H

#include "io/source.h"
#include "kernels/problem.h"
#include "runner/job/job.h"

/* The role of a tensor in its layer. A plain GEMM's `weight` and `bias` use the gate's roles. */
typedef enum {
    FP4_INPUT,
    FP4_GATE,
    FP4_UP,
    FP4_DOWN,
    FP4_CALIBRATION, /* this role and those above are loaded as bf16 */
    FP4_GATE_BIAS,
    FP4_UP_BIAS,
    FP4_DOWN_BIAS,
    FP4_TOPK_WEIGHTS, /* the biases and this role are loaded as fp32 */
    FP4_ROLE_COUNT
} fp4_role;

static inline bool fp4_is_weights(fp4_role role)
{
    return role >= FP4_GATE && role <= FP4_DOWN;
}

typedef struct {
    const char *role;    /* its name in the result */
    const char *setting; /* the job's setting that named it */
    int count;           /* of tensors: 1, one for each group, or 0 if the layer has none */
    fp4_tensor *tensors;
    const char **references; /* alias:name */
    int stacked;             /* G, for weights in one [G, N, K] tensor; otherwise 0 */
    bool per_group;          /* its name has {g} */
    bool transposed;
    /* Whether each tensor holds both gate and up; whether this is the up half. */
    bool fused, second;
} fp4_argument;

/* One GEMM of a layer. An mlp has two, and every other op has one. */
typedef struct {
    int sides;
    /* The roles of its first side; a dual GEMM's up side has the next ones. */
    fp4_role weights, biases;
    fp4_group *groups;
    float stored_amax; /* the checkpoint's static maximum for this GEMM's input; 0 if it has none */
} fp4_gemm_plan;

typedef struct {
    int64_t tokens, slots;
    int64_t rows;              /* one for each slot that is used */
    const int64_t *slot_rows;  /* [tokens][slots]: each slot's row, or -1 if it is unused */
    const int64_t *row_tokens; /* [rows]: the token that each row comes from */
    int64_t leading_tokens;    /* that are not held out from a fit */
} fp4_routing_plan;

typedef struct {
    const fp4_settings *settings;
    fp4_argument arguments[FP4_ROLE_COUNT];
    bool grouped;
    int group_count, gemm_count;
    fp4_gemm_plan gemms[2];
    fp4_routing_plan routing; /* zeroed unless the layer has `topk_ids` */
    int ranks; /* over which its experts are spread, really or for an estimate; otherwise 0 */
    int64_t first_item, item_count;
} fp4_layer_plan;

/* Whether all ranks run the layer together. */
static inline bool fp4_is_collective(const fp4_layer_plan *layer)
{
    return layer->ranks > 1 && !layer->settings->estimate.ranks;
}

static inline const fp4_gemm_plan *fp4_last_gemm(const fp4_layer_plan *layer)
{
    return &layer->gemms[layer->gemm_count - 1];
}

/* One unit of work, which gets one row in the result. Items are ordered by layer, then recipe,
 * kernel and replica. */
typedef struct {
    const fp4_layer_plan *layer;
    const fp4_named_recipe *recipe;
    const char *kernel; /* its kernel under `--kernel all`; otherwise NULL */
    int replica;
    int variant; /* its index among the items of one layer and recipe; only 0 saves tensors */
} fp4_item;

typedef struct {
    fp4_job job;
    fp4_source **sources; /* for each of the job's inputs; NULL if it could not be opened */
    fp4_layer_plan *layers;
    int layer_count;
    fp4_item *items;
    int64_t item_count;
} fp4_job_plan;

/* Reads and plans a job, and returns false if plan->job.diagnostics has any errors. It reads no
 * tensor data except routing and group sizes. The plan must not be moved, and the caller frees it
 * in either case. */
bool fp4_plan_job(fp4_job_plan *plan, const fp4_job_request *request);

/* Gives the name of the `index`-th kernel that fits the item, and NULL after the last. */
typedef const char *fp4_kernel_lister(const void *context, const fp4_item *item, int index);

/* Lists the items again. fp4_plan_job() lists them for one rank, with no lister. */
fp4_status fp4_list_items(fp4_job_plan *plan, int ranks, fp4_kernel_lister *lister,
                          const void *context, fp4_error *err);

/* Whether some layer's experts are spread over the ranks that run the job, however many. */
bool fp4_spreads_experts(const fp4_job_plan *plan);

void fp4_job_plan_free(fp4_job_plan *plan);

/* --- The shapes and stored types of a planned layer. */

/* The shape of an output. A layer has one output for each tensor of its input. */
fp4_dims fp4_layer_output_dims(const fp4_layer_plan *layer, int index);

int64_t fp4_layer_output_count(const fp4_layer_plan *layer);

/* A tensor's shape as kernels see it: weights are [..., N, K] even if they are stored transposed,
 * and a fused tensor counts only one half. */
fp4_dims fp4_argument_dims(const fp4_argument *argument, int tensor);

/* Writes each slot's expert, or -1 for a slot that is not used. */
void fp4_write_slot_experts(const fp4_layer_plan *layer, int32_t *experts);

/* The type in which a GEMM's weights are stored, or bf16 if its tensors differ in type. */
fp4_stored fp4_gemm_stored_type(const fp4_layer_plan *layer, int gemm);

/* Whether a GEMM's weights are stored quantized, in a format that the recipe can run unchanged. */
bool fp4_runs_prequantized(const fp4_layer_plan *layer, int gemm, const fp4_named_recipe *recipe);

/* Whether the recipe fits a GEMM's weights by GPTQ. */
bool fp4_is_fitted(const fp4_layer_plan *layer, int gemm, const fp4_named_recipe *recipe);

/* A layer without `calibration` is fitted to its first tokens, and its errors are those of the
 * rest. This gives how many of the routed tokens are fitted to, and 0 for any other layer. */
int64_t fp4_fitted_tokens(const fp4_layer_plan *layer, const fp4_named_recipe *recipe);

/* Likewise for a group's rows, in any layer. */
int64_t fp4_fitted_rows(const fp4_layer_plan *layer, const fp4_named_recipe *recipe, int g);

/* Whether there is such a split. */
bool fp4_holds_tokens_out(const fp4_layer_plan *layer, const fp4_named_recipe *recipe);

/* --- What a layer will read, compute and hold. These are doubles, so that sums cannot overflow. */

/* The bytes that the layer reads from files. */
double fp4_layer_read_bytes(const fp4_layer_plan *layer);

/* An estimate of the device memory that the layer needs when it runs alone. */
double fp4_layer_memory(const fp4_layer_plan *layer);

/* A rough measure of the layer's running time, good enough to start the largest layers first. */
double fp4_layer_cost(const fp4_layer_plan *layer);

#endif
