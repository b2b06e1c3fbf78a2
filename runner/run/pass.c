#include "runner/run/pass.h"

#include "kernels/operand.h"
#include "runner/plan/layer.h"

static fp4_status scan_middle(fp4_pass *pass, const fp4_bf16 *values, fp4_error *err)
{
    const fp4_layer *layer = pass->how.loaded->layer;
    const fp4_group *groups = layer->stages[0].groups, *last = &groups[layer->group_count - 1];
    fp4_operand *middle = &pass->middle_values;
    if (!layer->arguments[FP4_INPUT].per_group)
        fp4_operand_add(middle, values, last->first_row + last->m, last->n);
    else
        for (const fp4_group *group = groups; group <= last; group++)
            fp4_operand_add(middle, values + group->output, group->m, group->n);
    const fp4_status status = fp4_operand_scan(middle, pass->how.pool, err);
    for (int i = 0; !status && i < middle->count; i++)
        if (middle->ranges[i].amax >= FP4_BF16_INF)
            return fp4_fail(
                err, FP4_ERR_INPUT,
                "act(gate) * up is too large for bf16; scale the input or the weights down");
    return status;
}

static fp4_status combine(fp4_pass *pass, fp4_type type, fp4_error *err)
{
    const fp4_loaded *loaded = pass->how.loaded;
    const fp4_layer *layer = loaded->layer;
    const fp4_device *device = pass->how.pool->device;
    pass->output =
        fp4_pool_take(pass->how.pool, fp4_layer_output_count(layer) * fp4_type_size(type));
    const fp4_status status = fp4_pool_check(pass->how.pool, err);
    if (status) return status;
    const fp4_step step = {
        FP4_STEP_COMBINE,
        layer->routing.tokens,
        fp4_last_stage(layer)->groups->n,
        pass->output,
        pass->rows,
        type,
        .combine = {loaded->slot_rows, loaded->slot_weights, layer->routing.slots}};
    device->backend->map(device, &step);
    return device->backend->finish(device, err);
}

fp4_status fp4_pass_run(fp4_pass *pass, fp4_type type, fp4_error *err)
{
    fp4_treatment *how = &pass->how;
    const fp4_layer *layer = how->loaded->layer;
    const bool routed = layer->settings->topk_ids;
    fp4_status status = fp4_treat_input(how, &pass->input, err);
    fp4_conversion *inputs = routed ? &pass->gathered : &pass->input;
    if (routed) {
        pass->gathered = pass->input; /* with the tensor scale of all tokens */
        pass->gathered.source = &how->loaded->gathered;
    }
    for (int s = 0; !status && s < layer->stage_count; s++) {
        const bool last = s == layer->stage_count - 1;
        status = fp4_treat_weights(how, s, &pass->weights[s], err);
        if (!status)
            status = fp4_run_stage(how, s, inputs, &pass->weights[s],
                                   !last    ? FP4_BF16
                                   : routed ? FP4_FP32
                                            : type,
                                   &pass->meter, &pass->rows, err);
        if (!status && !last) status = scan_middle(pass, pass->rows, err);
        if (!status && !last)
            status = fp4_treat_middle(how, &pass->middle_values, inputs = &pass->middle, err);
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

const fp4_operand *fp4_pass_inputs(const fp4_pass *pass, int stage)
{
    const fp4_loaded *loaded = pass->how.loaded;
    if (stage > 0) return &pass->middle_values;
    return loaded->gathered.count ? &loaded->gathered : &loaded->input;
}
