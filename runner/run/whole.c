/* A pass over a layer that is whole on the device: one layer of libfp4run. */
#include "runner/run/whole.h"

#include "runner/run/calibration.h"

/* Where calibration has failed to give one, the operand's own maximum is taken. A middle's is not
 * known before a run, so that takes one more. */
static fp4_status find_static_maxima(fp4_whole_run *self, int gemm, fp4_error *err)
{
    fp4_pass *pass = self->pass;
    fp4_status status = FP4_OK;
    self->maxima[gemm] =
        gemm ? fp4_arena_array(pass->arena, pass->loaded->input.values.count, sizeof(float))
             : fp4_rotated_maxima(pass, &pass->loaded->input, &status, err);
    return status ? status : fp4_take_static_maxima(pass, gemm, self->maxima[gemm], err);
}

static fp4_grouping grouping_of(const fp4_layer_plan *layer)
{
    if (layer->settings->topk_ids) return FP4_TOP_K;
    if (layer->group_count == 1) return FP4_UNGROUPED;
    return layer->arguments[FP4_INPUT].per_group ? FP4_SEPARATE_INPUTS : FP4_GROUP_SIZES;
}

static fp4_status run_layer(fp4_whole_run *self, fp4_error *err)
{
    fp4_pass *pass = self->pass;
    const fp4_loaded *loaded = pass->loaded;
    const fp4_layer_plan *layer = loaded->layer;
    const fp4_layer_desc desc = {.weights = self->weights[0],
                                 .down = self->weights[1],
                                 .output_type = pass->type,
                                 .grouping = grouping_of(layer),
                                 .top_k = (int)layer->routing.slots,
                                 .group_rows = fp4_spec_of(layer, 0, pass->arena).group_rows,
                                 .input_amaxes = self->maxima[0],
                                 .middle_amaxes = self->maxima[1]};
    const fp4_layer_args args = {.tokens = loaded->input.values.rows,
                                 .input = loaded->input.values.data,
                                 .output = pass->output,
                                 .topk_ids = loaded->topk_ids,
                                 .topk_weights = loaded->topk_weights,
                                 .topk_weights_type = FP4_FP32};
    const fp4_status status =
        fp4_pass_run_layer(pass, desc, args, &pass->scratch, &self->finished, err);
    if (status) return status;
    const fp4_gemm_run *gemms = self->finished.run.gemms;
    pass->rows = gemms[layer->gemm_count - 1].output;
    return layer->gemm_count > 1 ? fp4_shape_middle(pass, gemms[0].output, err) : FP4_OK;
}

static void drop_layer(fp4_whole_run *self)
{
    fp4_operand_free(&self->pass->middle.values);
    fp4_layer_destroy(self->finished.layer);
    self->finished.layer = NULL;
    fp4_pool_release(&self->pass->scratch);
}

fp4_status fp4_whole_run_again(fp4_whole_run *self, fp4_error *err)
{
    drop_layer(self);
    return run_layer(self, err);
}

static bool has_gaps(const fp4_whole_run *self)
{
    for (int i = 0; self->maxima[1] && i < self->pass->loaded->input.values.count; i++)
        if (self->maxima[1][i] == 0) return true;
    return false;
}

static fp4_status fill_gaps(fp4_whole_run *self, fp4_error *err)
{
    fp4_pass *pass = self->pass;
    const fp4_timing_totals totals = pass->totals;
    pass->totals.timing = NULL;
    fp4_status status = run_layer(self, err);
    pass->totals = totals;
    const float *own = fp4_rotated_maxima(pass, &pass->middle, &status, err);
    for (int i = 0; !status && i < pass->middle.values.count; i++)
        if (self->maxima[1][i] == 0) self->maxima[1][i] = own[i];
    drop_layer(self);
    return status;
}

fp4_status fp4_convert_inputs(fp4_pass *pass, int gemm, const float *amax,
                              fp4_conversion *conversion, bool checked, fp4_error *err)
{
    const fp4_status status =
        fp4_conversion_open(conversion, &pass->queue, &fp4_pass_inputs(pass, gemm)->values,
                            pass->recipe->inputs, pass->recipe->hadamard, amax, err);
    if (status || !checked || fp4_conversion_is_plain(conversion)) return status;
    return fp4_convert(conversion, &pass->queue, err);
}

fp4_status fp4_observe_inputs(fp4_pass *pass, int gemm, const float *amax,
                              fp4_conversion *conversion, bool checked, fp4_error *err)
{
    const fp4_operand *values = &fp4_pass_inputs(pass, gemm)->values;
    fp4_status status = fp4_start_record(pass, gemm, false, err);
    if (status) return status;
    if (amax) memcpy(pass->inputs[gemm].amax, amax, values->count * sizeof *amax);
    if (!checked && !pass->keeps_bytes && !pass->inputs[gemm].errors) return FP4_OK;
    status = fp4_convert_inputs(pass, gemm, amax, conversion, checked, err);
    return status ? status
                  : fp4_record(pass, &pass->inputs[gemm], values, conversion, (fp4_part){0}, err);
}

fp4_status fp4_observe_weights(fp4_pass *pass, int gemm, fp4_weights *weights, fp4_error *err)
{
    const fp4_status status = fp4_start_record(pass, gemm, true, err);
    if (status) return status;
    return fp4_record(pass, &pass->weights[gemm], &pass->loaded->weights[gemm].values,
                      &weights->conversion, (fp4_part){0}, err);
}

fp4_status fp4_pack_gemm(fp4_pass *pass, int gemm, fp4_weights **weights, fp4_error *err)
{
    const fp4_layer_plan *layer = pass->loaded->layer;
    const fp4_loaded_operand *operand = &pass->loaded->weights[gemm];
    const bool as_stored = fp4_runs_prequantized(layer, gemm, pass->recipe);
    fp4_pool tokens = {.device = pass->queue.device};
    fp4_status status = FP4_OK;
    if (fp4_is_fitted(layer, gemm, pass->recipe))
        pass->calibration = fp4_find_calibration(pass, gemm, &tokens, &status, err);
    if (!status)
        status = fp4_pass_pack(pass, gemm, &operand->values, (fp4_part){0},
                               as_stored ? operand->stored : NULL, NULL, weights, err);
    pass->gptq_fallbacks |= fp4_weights_fallbacks(*weights);
    pass->calibration = NULL;
    fp4_pool_release(&tokens);
    return status;
}

fp4_status fp4_whole_start(fp4_whole_run *self, fp4_error *err)
{
    fp4_pass *pass = self->pass;
    const fp4_layer_plan *layer = pass->loaded->layer;
    pass->output =
        fp4_pool_take(pass->pool, fp4_layer_output_count(layer) * fp4_type_size(pass->type));
    fp4_status status = fp4_pool_check(pass->pool, err);
    if (!status && pass->recipe->input_amax) status = find_static_maxima(self, 0, err);
    if (!status && layer->gemm_count > 1 && pass->recipe->middle_amax)
        status = find_static_maxima(self, 1, err);
    for (int i = 0; !status && i < layer->gemm_count; i++)
        status = fp4_pack_gemm(pass, i, &self->weights[i], err);
    return status || !has_gaps(self) ? status : fill_gaps(self, err);
}

void fp4_whole_close(fp4_whole_run *self)
{
    fp4_layer_destroy(self->finished.layer);
    for (int i = 0; i < 2; i++) {
        fp4_weights_destroy(self->weights[i]);
        fp4_conversion_close(&self->inputs[i]);
    }
}

static fp4_status run_and_observe(fp4_whole_run *self, fp4_error *err)
{
    fp4_pass *pass = self->pass;
    const fp4_loaded *loaded = pass->loaded;
    const int gemms = loaded->layer->gemm_count;
    const bool repeats = pass->totals.timing && pass->totals.timing->repeats > 0;
    const double packing_us = pass->totals.weight_quantize_us;
    fp4_status status = run_layer(self, err);
    for (int i = 0; !status && i < gemms; i++)
        status = fp4_observe_inputs(pass, i, self->maxima[i], &self->inputs[i], repeats, err);
    if (!status && repeats)
        status = fp4_time_repeats(&self->finished.run, self->inputs,
                                  loaded->layer->routing.row_tokens, &pass->totals, err);
    /* Repeats leave the fitting out. */
    if (pass->recipe->weights->fitted) pass->totals.weight_quantize_us = packing_us;
    for (int i = 0; !status && i < gemms; i++)
        status = fp4_observe_weights(pass, i, self->weights[i], err);
    return status;
}

fp4_status fp4_run_whole(fp4_pass *pass, fp4_error *err)
{
    fp4_whole_run self = {pass};
    fp4_status status = fp4_whole_start(&self, err);
    if (!status) status = run_and_observe(&self, err);
    fp4_whole_close(&self);
    /* The workspace is kept only for the middle, and for rows that were added up. */
    if (!pass->middle.values.count && pass->rows == pass->output) fp4_pool_release(&pass->scratch);
    return status;
}
