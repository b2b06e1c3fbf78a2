#include "runner/run/pass.h"

#include "kernels/operand.h"
#include "runner/chunked/chunked.h"
#include "runner/plan/plan.h"
#include "runner/run/load.h"

fp4_type fp4_gemm_output_type(const fp4_layer_plan *layer, int gemm, fp4_type type)
{
    if (gemm < layer->gemm_count - 1) return FP4_BF16;
    return layer->settings->topk_ids ? FP4_FP32 : type;
}

void fp4_shape_middle(fp4_pass *pass)
{
    const fp4_bf16 *values = pass->rows;
    const fp4_layer_plan *layer = pass->quant.loaded->layer;
    const fp4_group *groups = layer->gemms[0].groups, *last = &groups[layer->group_count - 1];
    fp4_operand *middle = &pass->middle_values;
    if (!layer->arguments[FP4_INPUT].per_group)
        fp4_operand_add(middle, values, last->first_row + last->m, last->n);
    else
        for (const fp4_group *group = groups; group <= last; group++)
            fp4_operand_add(middle, values + group->output, group->m, group->n);
}

static fp4_status scan_middle(fp4_pass *pass, fp4_error *err)
{
    fp4_operand *middle = &pass->middle_values;
    fp4_shape_middle(pass);
    const fp4_status status = fp4_operand_scan(middle, pass->quant.pool, err);
    for (int i = 0; !status && i < middle->count; i++)
        if (middle->ranges[i].amax >= FP4_BF16_INF) return fp4_refuse_middle(err);
    return status;
}

fp4_step fp4_combining_step(const fp4_pass *pass, fp4_type type, const int64_t *slot_rows,
                            const float *slot_weights)
{
    const fp4_layer_plan *layer = pass->quant.loaded->layer;
    return (fp4_step){FP4_STEP_COMBINE,
                      layer->routing.tokens,
                      fp4_last_gemm(layer)->groups->n,
                      pass->output,
                      pass->rows,
                      type,
                      .combine = {slot_rows, slot_weights, layer->routing.slots}};
}

static fp4_status combine(fp4_pass *pass, fp4_type type, fp4_error *err)
{
    const fp4_loaded *loaded = pass->quant.loaded;
    const fp4_layer_plan *layer = loaded->layer;
    const fp4_device *device = pass->quant.pool->device;
    pass->output =
        fp4_pool_take(pass->quant.pool, fp4_layer_output_count(layer) * fp4_type_size(type));
    const fp4_status status = fp4_pool_check(pass->quant.pool, err);
    if (status) return status;
    const fp4_step step = fp4_combining_step(pass, type, loaded->slot_rows, loaded->slot_weights);
    device->backend->map(device, &step);
    return device->backend->finish(device, err);
}

fp4_status fp4_pass_run(fp4_pass *pass, fp4_type type, fp4_error *err)
{
    fp4_quant_context *quant = &pass->quant;
    if (fp4_is_chunked(quant->loaded)) return fp4_chunked_pass(pass, type, err);
    const fp4_layer_plan *layer = quant->loaded->layer;
    const bool routed = layer->settings->topk_ids;
    fp4_status status = fp4_choose_input_scales(quant, &pass->input, err);
    fp4_conversion *inputs = routed ? &pass->gathered : &pass->input;
    if (routed) {
        pass->gathered = pass->input; /* with the tensor scale of all tokens */
        pass->gathered.source = &quant->loaded->gathered;
    }
    for (int s = 0; !status && s < layer->gemm_count; s++) {
        const bool last = s == layer->gemm_count - 1;
        status = fp4_choose_weight_scales(quant, s, &pass->weights[s], err);
        if (!status)
            status =
                fp4_run_gemm(quant, s, inputs, &pass->weights[s],
                             fp4_gemm_output_type(layer, s, type), &pass->totals, &pass->rows, err);
        if (!status && !last) status = scan_middle(pass, err);
        if (!status && !last)
            status =
                fp4_choose_middle_scales(quant, &pass->middle_values, inputs = &pass->middle, err);
    }
    pass->output = pass->rows;
    return status || !routed ? status : combine(pass, type, err);
}

void fp4_pass_close(fp4_pass *pass)
{
    fp4_conversion *all[] = {&pass->input, &pass->gathered, &pass->middle, &pass->weights[0],
                             &pass->weights[1]};
    for (int i = 0; i < FP4_COUNT(all); i++) fp4_operand_free(&all[i]->result);
    fp4_operand_free(&pass->middle_values);
}

const fp4_operand *fp4_pass_inputs(const fp4_pass *pass, int gemm)
{
    const fp4_loaded *loaded = pass->quant.loaded;
    if (gemm > 0) return &pass->middle_values;
    return loaded->gathered.count ? &loaded->gathered : &loaded->input;
}
