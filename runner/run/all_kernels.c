#include "runner/run/pipeline.h"

#include "kernels/gemm.h"
#include "runner/run/load.h"

static bool fits(const fp4_kernel *kernel, const fp4_device *device, const fp4_item *item,
                 int index)
{
    const fp4_layer_plan *layer = item->layer;
    fp4_arena arena = {0};
    fp4_conversion weights = {0};
    fp4_gemm_spec spec = fp4_spec_of(layer, index, &arena);
    spec.weights = &weights;
    spec.input_recipe = item->recipe->inputs;
    fp4_error err;
    if (fp4_operand_start(&weights.source, spec.sides * layer->group_count, item->recipe->weights,
                          &err))
        fp4_no_memory();
    for (int i = 0; i < spec.sides * layer->group_count; i++) {
        const fp4_group *group = &layer->gemms[index].groups[i % layer->group_count];
        fp4_operand_add(&weights.source, NULL, group->n, group->k, group->k);
    }
    fp4_gemm gemm;
    const bool taken =
        !fp4_gemm_start(&gemm, device, &spec, &err) && !fp4_gemm_refusal(kernel, device, &gemm);
    fp4_gemm_close(&gemm);
    fp4_operand_free(&weights.source);
    fp4_arena_free(&arena);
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
