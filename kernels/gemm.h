/* One GEMM with all that its kernel needs round it: the scan of its inputs, their conversion under
 * a recipe that the kernel cannot quantize to, and an epilogue that the kernel lacks. */
#ifndef FP4_KERNELS_GEMM_H
#define FP4_KERNELS_GEMM_H

#include "kernels/conversion.h"

/* What it points to must last as long as the GEMM, except for the rows and the maxima. */
typedef struct {
    const fp4_conversion *weights; /* examined; every group's first side, then every second */
    int sides;
    const float *biases; /* on the device, for each row of the weights; or NULL */
    fp4_activation activation;
    fp4_type output_type;

    const fp4_recipe *input_recipe;
    const float *input_maxima; /* static ones, for each input matrix; NULL if each run finds them */
    bool scalings_given;       /* in place of those: the caller writes them before each run */
    bool inputs_converted;     /* the caller also writes the converted inputs and their row_amax */
    bool extreme_inputs;
    bool routed;               /* the rows are tokens' slots */
    bool separate_inputs;      /* each group has a matrix of its own; they lie back to back */
    const int64_t *group_rows; /* that every run has; NULL if they may differ */
    int64_t input_rows;        /* the most that a single input matrix has */
    int64_t most_rows; /* of all groups together, which a routed token is among several times */
} fp4_gemm_spec;

typedef struct {
    const fp4_conversion *weights;
    /* Its inputs are bf16, with the rule that they will get. K is padded for the rotation. */
    fp4_problem problem;
    int hadamard;
    fp4_scaling *input_scalings; /* static ones, or NULL */
    bool finds_scalings, inputs_converted;
    bool tuned; /* its variant is from a file: it may not exist, and is for runs of all its rows */

    const fp4_kernel *kernel;
    fp4_problem seen;        /* the problem as the kernel sees it */
    fp4_operand converted;   /* the inputs' shape once they are */
    fp4_group *split_groups; /* gate and up as groups of their own, for a separate epilogue */
    fp4_plan plan;
    fp4_pool pool;
    uint8_t *table;
    fp4_group *device_groups;
    fp4_scaling *static_scalings;
    int64_t scan_at, converted_at, scratch_at, sums_at, workspace_bytes;
} fp4_gemm;

/* Does what is needed before a kernel can be chosen. Close the GEMM whether or not it succeeds. */
fp4_status fp4_gemm_start(fp4_gemm *gemm, const fp4_device *device, const fp4_gemm_spec *spec,
                          fp4_error *err);

/* An fp4_kernel_test whose context is a GEMM that has been started. */
const char *fp4_gemm_refusal(const fp4_kernel *kernel, const fp4_device *device, const void *gemm);

/* Whether the kernel needs the weights' conversion to have made its result. */
bool fp4_needs_converted(const fp4_kernel *kernel, const fp4_conversion *weights);

/* Plans it for a kernel that takes it. The GEMM must not move from now on. */
fp4_status fp4_plan_gemm(fp4_gemm *gemm, fp4_queue *queue, const fp4_kernel *kernel, int variant,
                         fp4_error *err);

/* Queues the packing of the weights into plan.weight_bytes, for a kernel with its own layout. */
void fp4_gemm_pack_weights(const fp4_gemm *gemm, fp4_queue *queue, uint8_t *packed);

void fp4_gemm_close(fp4_gemm *gemm);

/* The row map of groups whose sizes are fixed, in memory from `pool`. */
fp4_status fp4_fixed_row_map(const fp4_problem *problem, fp4_pool *pool, fp4_row_map *rows,
                             fp4_error *err);

/* What differs from run to run. Addresses are in device memory. */
typedef struct {
    fp4_queue *queue;
    uint8_t *workspace;
    uint8_t *weights; /* as the kernel has packed them; if it packs none, as they are converted */
    const fp4_bf16 *inputs;
    int64_t input_rows, input_stride; /* of a single input matrix */
    fp4_router router;                /* has only its row map, if the rows are fixed */
    bool gathers;                     /* the inputs are tokens, which the row map routes */
    void *output;
    int64_t output_stride;
    uint32_t *flags;
} fp4_gemm_args;

typedef struct {
    const fp4_gemm *gemm;
    fp4_operand source; /* the bf16 inputs */
    fp4_call call;
    void *output;
    bool needs_scan;
} fp4_gemm_run;

fp4_gemm_run fp4_gemm_bind(const fp4_gemm *gemm, const fp4_gemm_args *args);

/* Lets the first GEMM of an mlp find the maxima for the second, and do the router's work, where
 * both kernels can do that. */
void fp4_gemm_link(fp4_gemm_run *first, fp4_gemm_run *second);

/* These queue the work, in this order. The first is for all of a layer's GEMMs: it routes, and
 * makes their schedules. If it `scans` too, that is for the first GEMM, and may share a launch.
 * What it gives goes to the first GEMM's quantizer. */
fp4_pending fp4_gemm_route(const fp4_gemm_run *runs, int count, bool scans);
void fp4_gemm_scan(const fp4_gemm_run *run);
void fp4_gemm_quantize(const fp4_gemm_run *run, fp4_pending pending);
void fp4_gemm_multiply(const fp4_gemm_run *run);
void fp4_gemm_epilogue(const fp4_gemm_run *run); /* which does nothing if the kernel has one */

/* Waits for a run, and says which tiling it took. */
fp4_status fp4_gemm_describe(const fp4_gemm_run *run, char tiling[48], fp4_error *err);

#endif
