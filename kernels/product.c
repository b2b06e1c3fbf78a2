#include "kernels/product.h"

#include <stdlib.h>

fp4_status fp4_product_open(fp4_product *product, const fp4_device *device,
                            const fp4_kernel *kernel, const fp4_problem *problem, int variant,
                            void *output, fp4_error *err)
{
    *product = (fp4_product){.kernel = kernel, .pool.device = device};
    fp4_call *call = &product->call;
    *call = (fp4_call){.device = device, .problem = problem, .output = output};
    kernel->plan(device, problem, variant, &call->plan);
    call->table = fp4_pool_take(&product->pool, call->plan.table_bytes);
    call->weights = fp4_pool_take(&product->pool, call->plan.weight_bytes);
    call->scratch = fp4_pool_take(&product->pool, call->plan.scratch_bytes);
    const fp4_status status = fp4_pool_check(&product->pool, err);
    if (status) return status;
    return device->backend->upload(device, call->table, call->plan.table,
                                   (size_t)call->plan.table_bytes, err);
}

fp4_status fp4_product_run(const fp4_product *product, fp4_error *err)
{
    const fp4_device *device = product->call.device;
    product->kernel->quantize_weights(&product->call);
    const fp4_status status = device->backend->finish(device, err);
    if (status) return status;
    product->kernel->quantize_inputs(&product->call);
    product->kernel->multiply(&product->call);
    return device->backend->finish(device, err);
}

void fp4_product_close(fp4_product *product)
{
    fp4_pool_release(&product->pool);
    free(product->call.plan.table);
    free(product->call.plan.state);
    *product = (fp4_product){0};
}
