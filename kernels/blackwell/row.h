/* What the host's sides of the sm100 and sm120 kernels share. */
#ifndef FP4_KERNELS_BLACKWELL_ROW_H
#define FP4_KERNELS_BLACKWELL_ROW_H

#include "kernels/blackwell/plan.h"

namespace blackwell
{

void preload_packer(fp4_queue *queue, const fp4_problem *problem);
void pack_weights(const fp4_call *call), pack_inputs(const fp4_call *call);

struct arguments {
    fp4_bw_work work;
    const uint8_t *weights, *tokens;
    const fp4_scaling *weight_scalings, *input_scalings;
    const fp4_extent *weight_extents;
    const float *biases;
    uint32_t *counters;
    void *partial_sums, *output;
    fp4_activation activation;
    fp4_type output_type;
};

inline const fp4_bw_state &state_of(const fp4_call *call)
{
    return *static_cast<const fp4_bw_state *>(call->plan.state);
}

inline uint32_t *counters_of(const fp4_call *call)
{
    return reinterpret_cast<uint32_t *>(call->scratch + state_of(call).counters_at);
}

inline arguments arguments_of(const fp4_call *call)
{
    const fp4_problem &problem = *call->problem;
    return {.work = fp4_bw_work_of(call),
            .weights = call->weights,
            .tokens = call->scratch,
            .weight_scalings = problem.weights.scalings,
            .input_scalings = call->inputs.scalings,
            .weight_extents = problem.weights.device_extents,
            .biases = problem.biases,
            .counters = counters_of(call),
            .partial_sums = call->scratch + state_of(call).partial_sums_at,
            .output = call->output,
            .activation = problem.activation,
            .output_type = problem.output_type};
}

template <fp4_format FORMAT, auto CHIP_REFUSES>
const char *refuses(const fp4_device *device, const fp4_problem *problem)
{
    if (const char *why = CHIP_REFUSES(device, problem)) return why;
    return problem && problem->weights.format != FORMAT ? "it is for the other format" : nullptr;
}

/* Their FP4 instructions are four times as fast as those for bf16. */
constexpr fp4_kernel row(const char *name, decltype(fp4_kernel::refuses) refuses,
                         decltype(fp4_kernel::plan) plan, decltype(fp4_kernel::multiply) multiply)
{
    return {.name = name,
            .epsilon = 1e-4,
            .rate = 4,
            .refuses = refuses,
            .plan = plan,
            .pack_weights = pack_weights,
            .pack_inputs = pack_inputs,
            .multiply = multiply,
            .prepare = fp4_bw_prepare,
            .describe = fp4_bw_describe,
            .reads_partials = true,
            .needs_trial = true};
}

} // namespace blackwell

#endif
