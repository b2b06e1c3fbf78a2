#include "kernels/accuracy.h"

#include <stdlib.h>

#include "kernels/product.h"
#include "quant/alloc.h"

typedef fp4_power part_list[FP4_POWER_PARTS];

fp4_status fp4_unquantized_output(const fp4_problem *problem, fp4_pool *pool, float **exact,
                                  fp4_error *err)
{
    const fp4_device *device = pool->device;
    fp4_problem wide = *problem;
    wide.output_type = FP4_FP32;
    float *output = fp4_pool_take(pool, fp4_output_bytes(&wide));
    fp4_status status = fp4_pool_check(pool, err);
    if (status) return status;

    fp4_product product;
    status = fp4_product_open(&product, device, device->backend->unquantized, &wide,
                              FP4_BEST_VARIANT, output, err);
    if (!status) status = fp4_product_run(&product, err);
    fp4_product_close(&product);
    if (!status) *exact = output;
    return status;
}

/* Waits for `count` lists of parts, and adds up each. */
static fp4_status add_parts(const fp4_device *device, const void *parts, int count,
                            fp4_power *power, fp4_error *err)
{
    part_list *lists = fp4_calloc(count, sizeof *lists);
    fp4_status status = device->backend->finish(device, err);
    if (!status)
        status = device->backend->download(device, lists, parts, count * sizeof *lists, err);
    for (int i = 0; i < count; i++) {
        power[i] = (fp4_power){0};
        for (int part = 0; part < FP4_POWER_PARTS; part++)
            fp4_power_merge(&power[i], lists[i][part]);
    }
    free(lists);
    return status;
}

fp4_status fp4_output_power(const fp4_device *device, const fp4_problem *problem,
                            const float *exact, const void *output, fp4_power *power,
                            fp4_error *err)
{
    const fp4_type type = problem->output_type;
    fp4_pool pool = {.device = device};
    part_list *parts = fp4_pool_take(&pool, problem->group_count * (int64_t)sizeof *parts);
    fp4_status status = fp4_pool_check(&pool, err);
    for (int g = 0; !status && g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        const char *got = (const char *)output + group->output * fp4_type_size(type);
        device->backend->output_power(device, exact + group->output, got, type, group->m * group->n,
                                      parts[g]);
    }
    if (!status) status = add_parts(device, parts, problem->group_count, power, err);
    fp4_pool_release(&pool);
    return status;
}

fp4_status fp4_operand_power(const fp4_device *device, const fp4_operand *operand,
                             fp4_format format, fp4_power *power, fp4_error *err)
{
    fp4_pool pool = {.device = device};
    fp4_power *parts = fp4_pool_take(&pool, operand->count * (int64_t)sizeof(part_list));
    fp4_status status = fp4_pool_check(&pool, err);
    if (!status) {
        device->backend->operand_power(device, operand, format, parts);
        status = add_parts(device, parts, operand->count, power, err);
    }
    fp4_pool_release(&pool);
    return status;
}
