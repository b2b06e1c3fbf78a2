#include "kernels/check/instance.h"

fp4_status fp4_quantized_case_open(fp4_quantized_case *quantized, fp4_queue *queue,
                                   const fp4_case_data *data, fp4_rule inputs, fp4_rule weights,
                                   fp4_error *err)
{
    *quantized = (fp4_quantized_case){.data = data, .spec = data->spec};
    quantized->spec.weights = &quantized->weights;
    quantized->spec.input_recipe = &fp4_recipes[inputs];
    fp4_status status = fp4_conversion_open(&quantized->inputs, queue, &data->inputs.operand,
                                            &fp4_recipes[inputs], 0, NULL, err);
    for (int i = 0; !status && i < data->inputs.operand.count; i++)
        quantized->spec.extreme_inputs |= fp4_is_extreme(quantized->inputs.scalings[i].amax);
    if (!status)
        status = fp4_conversion_open(&quantized->weights, queue, &data->weights.operand,
                                     &fp4_recipes[weights], 0, NULL, err);
    return status ? status : fp4_conversion_examine(&quantized->weights, queue, err);
}

void fp4_quantized_case_close(fp4_quantized_case *quantized)
{
    fp4_conversion_close(&quantized->inputs);
    fp4_conversion_close(&quantized->weights);
}

const char *fp4_case_refusal(const fp4_quantized_case *quantized, const fp4_kernel *kernel)
{
    const fp4_device *device = quantized->data->pool.device;
    fp4_gemm gemm;
    fp4_error err;
    const char *why = fp4_gemm_start(&gemm, device, &quantized->spec, &err)
                          ? FP4_NO_HOST_MEMORY
                          : fp4_gemm_refusal(kernel, device, &gemm);
    fp4_gemm_close(&gemm);
    return why;
}

fp4_status fp4_instance_open(fp4_instance *instance, fp4_queue *queue,
                             fp4_quantized_case *quantized, const fp4_kernel *kernel, int variant,
                             fp4_error *err)
{
    const fp4_case_data *data = quantized->data;
    const fp4_operand *inputs = &data->inputs.operand;
    *instance = (fp4_instance){0};
    fp4_gemm *gemm = &instance->gemm;
    fp4_status status = fp4_gemm_start(gemm, queue->device, &quantized->spec, err);
    if (!status && fp4_needs_converted(kernel, &quantized->weights))
        status = fp4_convert(&quantized->weights, queue, err);
    if (!status) status = fp4_plan_gemm(gemm, queue, kernel, variant, err);
    if (status) return status;
    instance->args = (fp4_gemm_args){
        .queue = queue,
        .workspace = fp4_pool_take(&gemm->pool, gemm->workspace_bytes),
        .weights = kernel->pack_weights ? fp4_pool_take(&gemm->pool, gemm->plan.weight_bytes)
                                        : gemm->problem.weights.data,
        .inputs = (const fp4_bf16 *)inputs->data,
        .input_rows = inputs->rows,
        .input_stride = inputs->first.k,
        .router = data->router,
        .gathers = data->router.ids != NULL,
        .output_stride = gemm->problem.groups->n};
    if (!data->router.ids)
        status = fp4_fixed_row_map(&gemm->problem, &gemm->pool, &instance->args.router.rows, err);
    return status ? status : fp4_pool_check(&gemm->pool, err);
}

fp4_status fp4_instance_run(const fp4_instance *instance, char tiling[48], fp4_error *err)
{
    const fp4_gemm *gemm = &instance->gemm;
    fp4_queue *queue = instance->args.queue;
    if (gemm->kernel->pack_weights) fp4_gemm_pack_weights(gemm, queue, instance->args.weights);
    const fp4_status status = queue->device->backend->finish(queue, err);
    if (status) return status;
    const fp4_gemm_run run = fp4_gemm_bind(gemm, &instance->args);
    fp4_gemm_quantize(&run, fp4_gemm_route(&run, 1, true));
    fp4_gemm_multiply(&run);
    fp4_gemm_epilogue(&run);
    return fp4_gemm_describe(&run, tiling, err);
}

void fp4_instance_close(fp4_instance *instance)
{
    fp4_gemm_close(&instance->gemm);
}
