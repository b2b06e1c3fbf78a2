#include "runner/run/pipeline.h"

#include "kernels/backend.h"
#include "kernels/operand.h"
#include "runner/plan/plan.h"

static void assume_plain_values(fp4_operand *operand)
{
    operand->ranges = fp4_calloc(operand->count, sizeof *operand->ranges);
    for (int i = 0; i < operand->count; i++) operand->ranges[i].amax = fp4_to_bf16(1);
}

static bool fits(const fp4_kernel *kernel, const fp4_device *device, const fp4_item *item, int gemm)
{
    fp4_problem problem = fp4_gemm_problem(item->layer, gemm);
    problem.format = item->recipe->weights->format;
    for (int i = 0; i < problem.sides * problem.group_count; i++) {
        const fp4_group *group = &problem.groups[i % problem.group_count];
        fp4_operand_add(&problem.weights, NULL, group->n, group->k);
        if (i < problem.group_count)
            fp4_operand_add(&problem.inputs, NULL, group->first_row + group->m, group->k);
    }
    assume_plain_values(&problem.inputs);
    assume_plain_values(&problem.weights);
    const bool taken = !kernel->refuses(device, &problem);
    fp4_operand_free(&problem.inputs);
    fp4_operand_free(&problem.weights);
    return taken;
}

const char *fp4_kernel_that_fits(const void *context, const fp4_item *item, int index)
{
    const fp4_device *device = context;
    if (fp4_recipes_are_mixed(item->recipe->inputs, item->recipe->weights)) return NULL;
    for (const fp4_kernel *const *row = device->backend->kernels; *row; row++)
        if (fits(*row, device, item, 0) && fits(*row, device, item, item->layer->gemm_count - 1) &&
            index-- == 0)
            return (*row)->name;
    return NULL;
}
