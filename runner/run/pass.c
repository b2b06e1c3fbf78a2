#include "runner/run/pass.h"

#include "runner/ranks/signals.h"
#include "runner/say.h"

const fp4_named_recipe fp4_unquantized = {"none", &fp4_recipes[FP4_RULE_NONE],
                                          &fp4_recipes[FP4_RULE_NONE]};

void fp4_pass_start(fp4_pass *pass)
{
    const fp4_device *device = pass->pool->device;
    pass->context = (fp4_context){device, .observed = true};
    pass->queue = fp4_device_queue(device);
    pass->scratch.device = device;
    pass->middle.role = FP4_MIDDLE;
}

void fp4_pass_close(fp4_pass *pass)
{
    for (int i = 0; i < 2; i++) {
        fp4_operand_free(&pass->inputs[i].bytes);
        fp4_operand_free(&pass->weights[i].bytes);
    }
    fp4_operand_free(&pass->middle.values);
    fp4_pool_release(&pass->scratch);
}

fp4_status fp4_shape_middle(fp4_pass *pass, const void *values, fp4_error *err)
{
    const fp4_layer_plan *layer = pass->loaded->layer;
    const fp4_group *groups = layer->gemms[0].groups, *last = &groups[layer->group_count - 1];
    const int count = pass->loaded->input.values.count;
    fp4_operand *middle = &pass->middle.values;
    const fp4_status status = fp4_operand_start(middle, count, &fp4_recipes[FP4_RULE_NONE], err);
    for (int i = 0; !status && i < count; i++)
        fp4_operand_add(middle, NULL, count > 1 ? groups[i].m : last->first_row + last->m,
                        groups[i].n, groups[i].n);
    middle->data = (uint8_t *)values;
    return status;
}

static fp4_weight_matrix describe_matrix(const fp4_pass *pass, int gemm, int whole_index,
                                         fp4_matrix own, int64_t first_row)
{
    const fp4_loaded *loaded = pass->loaded;
    const int groups = loaded->layer->group_count;
    const float *biases = loaded->biases[loaded->layer->gemms[gemm].biases + whole_index / groups];
    const int64_t before =
        fp4_extent_of(&loaded->weights[gemm].values, whole_index % groups).first_row;
    const fp4_calibration fitted =
        pass->calibration ? pass->calibration[whole_index % groups] : (fp4_calibration){0};
    return (fp4_weight_matrix){.size = sizeof(fp4_weight_matrix),
                               .n = own.rows,
                               .k = own.k,
                               .values = own.values,
                               .bias = biases ? biases + before + first_row : NULL,
                               .calibration = fitted.tokens,
                               .calibration_rows = fitted.rows};
}

fp4_status fp4_pass_pack(fp4_pass *pass, int gemm, const fp4_operand *values, fp4_part part,
                         const fp4_stored_codes *stored, const float *amax, fp4_weights **weights,
                         fp4_error *err)
{
    const fp4_named_recipe *recipe = pass->recipe;
    const int sides = pass->loaded->layer->gemms[gemm].sides, groups = values->count / sides;
    fp4_weight_matrix *matrices = fp4_calloc(values->count, sizeof *matrices);
    for (int i = 0; i < values->count; i++) {
        const int index = fp4_matrix_in_whole(part, i);
        matrices[i] =
            describe_matrix(pass, gemm, index, fp4_host_matrix(values, i), part.first_row);
        if (amax) matrices[i].amax = amax[index];
        if (!stored) continue;
        matrices[i].codes = stored[i].codes;
        matrices[i].scales = stored[i].scales;
        matrices[i].tensor_scale = stored[i].tensor_scale;
    }
    const fp4_weights_desc desc = {sizeof desc,
                                   groups,
                                   matrices,
                                   sides == 2 ? matrices + groups : NULL,
                                   recipe->weights->name,
                                   recipe->inputs->name,
                                   recipe->hadamard,
                                   recipe->shared_scale,
                                   pass->extreme_inputs,
                                   pass->kernel};
    const double start = fp4_now();
    const fp4_status status =
        fp4_weights_pack(&pass->context, &desc, pass->queue.stream, weights, err);
    pass->totals.weight_quantize_us += 1e6 * (fp4_now() - start);
    free(matrices);
    return status;
}

fp4_status fp4_read_flags(fp4_pass *pass, const uint32_t *flags, fp4_error *err)
{
    uint32_t *raised = NULL;
    fp4_status status = fp4_fetch(&pass->queue, flags, sizeof *flags, (void **)&raised, err);
    if (!status && *raised & FP4_FLAG_NOT_FINITE) status = fp4_refuse_middle(err);
    if (!status && *raised & FP4_FLAG_EXTREME) {
        pass->extreme_inputs = true;
        status = fp4_fail(err, FP4_ERR_INPUT, "the kernel does not take inputs of this magnitude");
    }
    free(raised);
    return status;
}

fp4_status fp4_pass_run_layer(fp4_pass *pass, fp4_layer_desc desc, fp4_layer_args args,
                              fp4_pool *pool, fp4_finished_run *finished, fp4_error *err)
{
    desc.size = sizeof desc;
    desc.activation = pass->loaded->layer->settings->activation;
    desc.max_tokens = args.tokens;
    fp4_status status = fp4_layer_create(&pass->context, &desc, &finished->layer, err);
    if (status) return status;
    void *workspace = fp4_pool_take(pool, (int64_t)fp4_layer_workspace_size(finished->layer));
    args.flags = fp4_pool_take(pool, sizeof *args.flags);
    status = fp4_pool_check(pool, err);
    if (status) return status;
    pool->device->backend->fill(&pass->queue, args.flags, 0, sizeof *args.flags);
    fp4_bind_run(&finished->run, finished->layer, &args, workspace, &pass->queue);
    if (pass->totals.timing)
        status = fp4_time_once(&finished->run, &pass->totals, err);
    else
        fp4_queue_steps(&finished->run, FP4_STEP_ROUTE, FP4_STEP_COMBINE);
    fp4_note_activity();
    return status ? status : fp4_read_flags(pass, args.flags, err);
}

fp4_status fp4_multiply_pieces(fp4_pass *pass, const fp4_weights *weights, fp4_piece *tokens,
                               const float *amax, fp4_type type, void **output, fp4_error *err)
{
    const int64_t n = weights->conversion.source.first.rows;
    *output = fp4_pool_take(&tokens->pool, tokens->rows * n * fp4_type_size(type));
    const fp4_layer_desc desc = {.weights = weights,
                                 .output_type = type,
                                 .group_rows = &tokens->rows,
                                 .input_amaxes =
                                     fp4_recipe_scales_tensors(pass->recipe->inputs) ? amax : NULL};
    const fp4_layer_args args = {
        .tokens = tokens->rows, .input = tokens->values.data, .output = *output};
    fp4_finished_run finished = {0};
    const fp4_status status = fp4_pass_run_layer(pass, desc, args, &tokens->pool, &finished, err);
    fp4_layer_destroy(finished.layer);
    return status;
}
