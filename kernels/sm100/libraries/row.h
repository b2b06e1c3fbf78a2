/* What the rows of NVIDIA's libraries share. */
#ifndef FP4_KERNELS_SM100_LIBRARIES_ROW_H
#define FP4_KERNELS_SM100_LIBRARIES_ROW_H

#include <new>
#include <stdlib.h>

#include "kernels/sm100/libraries/layout.h"

/* Their quantizer, which writes what layout.h describes. */
void fp4_sm100_preload_quantizer(fp4_queue *queue, const fp4_problem *problem);
void fp4_sm100_pack_weights(const fp4_call *call);
void fp4_sm100_pack_inputs(const fp4_call *call);

/* Gives the plan a zeroed state, aligned as tensor maps must be, with room for more behind it. */
template <class State>
State *fp4_sm100_new_state(fp4_plan *plan, size_t more_bytes = 0)
{
    const auto bytes = fp4_round_up(int64_t(sizeof(State) + more_bytes), alignof(State));
    plan->state = aligned_alloc(alignof(State), bytes);
    plan->lacks_memory |= !plan->state;
    return plan->state ? new (plan->state) State() : nullptr;
}

/* Their FP4 instructions are four times as fast as those for bf16. */
constexpr fp4_kernel fp4_sm100_kernel(const char *name, decltype(fp4_kernel::refuses) refuses,
                                      decltype(fp4_kernel::plan) plan,
                                      decltype(fp4_kernel::multiply) multiply,
                                      void (*weights)(const fp4_call *) = fp4_sm100_pack_weights,
                                      void (*inputs)(const fp4_call *) = fp4_sm100_pack_inputs)
{
    return {.name = name,
            .epsilon = 1e-4,
            .rate = 4,
            .refuses = refuses,
            .plan = plan,
            .pack_weights = weights,
            .pack_inputs = inputs,
            .multiply = multiply,
            .needs_fixed_sizes = true,
            .needs_trial = true};
}

#endif
