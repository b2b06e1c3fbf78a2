/* The host functions that queue each sm90 kernel. kernels.cu makes the table's rows of them. */
#ifndef FP4_KERNELS_SM90_LAUNCHERS_H
#define FP4_KERNELS_SM90_LAUNCHERS_H

#include <initializer_list>

#include "kernels/sm90/epilogue.h"
#include "kernels/sm90/plan.h"

/* NULL unless the groups have shapes of their own. */
inline const fp4_sm90_place *fp4_sm90_places(const fp4_call *call)
{
    return call->groups.separate ? reinterpret_cast<const fp4_sm90_place *>(call->table) : nullptr;
}

void fp4_sm90_pack_weights(fp4_sm90_path path, const fp4_call *call);

void fp4_sm90_preload_scheduler(fp4_queue *queue);
void fp4_sm90_queue_schedules(const fp4_call *const *calls, int count, bool routes);

void fp4_sm90_preload_token_packer(fp4_sm90_path path, fp4_queue *queue, const fp4_operand &inputs);
void fp4_sm90_pack_tokens(fp4_sm90_path path, const fp4_call *call);

template <class Path>
struct fp4_sm90_launcher {
    static void preload(fp4_queue *queue);
    static void multiply(const fp4_call *call);
};

void fp4_sm90_preload_skinny(fp4_sm90_path path, fp4_queue *queue, fp4_rule rule);
void fp4_sm90_multiply_skinny(fp4_sm90_path path, const fp4_call *call);

inline fp4_sm90_output fp4_sm90_output_of(const fp4_call *call)
{
    const fp4_problem &problem = *call->problem;
    uintptr_t sizes = call->groups.separate ? 0 : call->groups.n | call->groups.output_stride;
    for (int g = 0; call->groups.separate && g < problem.group_count; g++)
        sizes |= problem.groups[g].n;
    return {call->output, problem.sides, problem.activation, problem.output_type,
            sizes % 8 == 0 && reinterpret_cast<uintptr_t>(call->output) % 16 == 0};
}

#endif
