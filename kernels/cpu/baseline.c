/* The CPU's baseline: OpenBLAS's own threaded sgemm, for each group, on operands that are already
 * fp32. A dual layer is one product over both matrices, without the gating. */
#include <cblas.h>
#include <limits.h>

#include "kernels/cpu/cpu.h"

/* Enough for OpenBLAS's full speed, and few enough that a huge product shows progress. */
enum { ROWS_PER_CALL = 8192 };

static const char *refuses(const fp4_device *device, const fp4_problem *problem)
{
    for (int g = 0; problem && g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        if (fp4_max(fp4_max(group->m, group->k), problem->sides * group->n) > INT_MAX)
            return "OpenBLAS takes sizes below 2^31";
    }
    return NULL;
}

/* Scratch holds each group's input and then its output. */
static int64_t scratch_floats(const fp4_problem *problem, const fp4_group *group)
{
    return group->m * (group->k + problem->sides * group->n);
}

static void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
{
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        if (group->m == 0) continue;
        out->weight_bytes += problem->sides * group->n * group->k * (int64_t)sizeof(float);
        out->scratch_bytes += scratch_floats(problem, group) * (int64_t)sizeof(float);
    }
}

static void widen_weights(const fp4_call *call)
{
    const fp4_problem *problem = call->problem;
    float *to = (float *)call->weights;
    for (int g = 0; g < problem->group_count; g++)
        for (int side = 0; side < problem->sides && problem->groups[g].m > 0; side++) {
            const fp4_matrix from =
                fp4_host_matrix(&problem->weights, fp4_weight_index(problem->group_count, g, side));
            fp4_cpu_widen(from.values, from.rows * from.k, to);
            to += from.rows * from.k;
        }
}

static void widen_inputs(const fp4_call *call)
{
    const fp4_problem *problem = call->problem;
    float *to = (float *)call->scratch;
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        const fp4_bf16 *from = fp4_host_matrix(&call->inputs, group->input).values;
        fp4_cpu_widen(from + group->first_row * group->k, group->m * group->k, to);
        to += scratch_floats(problem, group);
    }
}

static void multiply(const fp4_call *call)
{
    const fp4_problem *problem = call->problem;
    const float *weights = (const float *)call->weights;
    float *input = (float *)call->scratch;
    openblas_set_num_threads(call->queue->device->processors);
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        const int m = (int)group->m, n = (int)(problem->sides * group->n), k = (int)group->k;
        if (m == 0) continue;
        for (int64_t row = 0; n > 0 && k > 0 && row < m; row += ROWS_PER_CALL) {
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans,
                        (int)fp4_min(ROWS_PER_CALL, m - row), n, k, 1, input + row * k, k, weights,
                        k, 0, input + group->m * k + row * n, n);
            fp4_cpu_note_progress(call->queue);
        }
        weights += (int64_t)n * k;
        input += scratch_floats(problem, group);
    }
    openblas_set_num_threads(1);
}

const fp4_kernel fp4_cpu_baseline = {
    .name = "openblas_sgemm",
    .rate = 1,
    .refuses = refuses,
    .plan = plan,
    .pack_weights = widen_weights,
    .pack_inputs = widen_inputs,
    .multiply = multiply,
};
