#include "runner/run/operands.h"

#include "runner/plan/plan.h"

/* A chunked layer's ranges are of its rotated values already. */
static fp4_status find_maxima(const fp4_quant_context *quant, const fp4_operand *source,
                              float *amax, fp4_error *err)
{
    const int hadamard = fp4_is_chunked(quant->loaded) ? 0 : quant->recipe->hadamard;
    return fp4_find_maxima(source, hadamard, quant->pool, amax, err);
}

static fp4_status begin(const fp4_quant_context *quant, const fp4_operand *source,
                        const fp4_recipe *recipe, fp4_conversion *conversion, float **amax,
                        fp4_error *err)
{
    *amax = fp4_arena_array(quant->arena, source->count, sizeof **amax);
    *conversion = (fp4_conversion){source, recipe, quant->recipe->hadamard, *amax};
    return find_maxima(quant, source, *amax, err);
}

fp4_status fp4_choose_weight_scales(fp4_quant_context *quant, int gemm, fp4_conversion *weights,
                                    fp4_error *err)
{
    const fp4_layer_plan *layer = quant->loaded->layer;
    float *amax;
    const fp4_status status =
        begin(quant, &quant->loaded->weights[gemm], quant->recipe->weights, weights, &amax, err);
    const bool scaled = fp4_recipe_scales_tensors(weights->recipe);
    if (fp4_runs_prequantized(layer, gemm, quant->recipe)) {
        weights->given = &quant->loaded->prequantized[gemm];
        for (int i = 0; scaled && i < weights->given->count; i++)
            amax[i] = weights->given->matrices[i].tensor.decode * fp4_recipes[FP4_NVFP4].top;
    } else if (quant->recipe->shared_scale && scaled && layer->gemms[gemm].sides == 2) {
        for (int g = 0, up = layer->group_count; g < layer->group_count; g++, up++)
            amax[g] = amax[up] = fmaxf(amax[g], amax[up]);
    }
    return status;
}

static fp4_status calibrate(fp4_quant_context *quant, float *amax, fp4_error *err)
{
    const fp4_loaded *loaded = quant->loaded;
    const fp4_argument *argument = &loaded->layer->arguments[FP4_CALIBRATION];
    if (loaded->bad_calibration.text[0])
        return fp4_fail(err, FP4_ERR_INPUT, "%s", loaded->bad_calibration.text);
    float *seen = fp4_arena_array(quant->arena, loaded->calibration.count, sizeof *seen);
    const fp4_status status = find_maxima(quant, &loaded->calibration, seen, err);
    for (int g = 0; !status && g < loaded->input.count; g++) {
        const int t = argument->per_group ? g : 0;
        if (seen[t] > 0) amax[g] = seen[t];
        if (seen[t] > 0 || amax[g] == 0) continue;
        quant->fell_back = true;
        if (quant->recipe->may_fall_back) continue;
        char expert[32] = "the layer";
        if (argument->per_group) snprintf(expert, sizeof expert, "expert %d", g);
        return fp4_fail(err, FP4_ERR_INPUT,
                        "layer %s: calibration never reached %s: %s is empty or all zeros; "
                        "calibrate on more tokens, or set the recipe's fallback to \"dynamic\"",
                        loaded->layer->settings->name, expert, argument->references[t]);
    }
    return status;
}

fp4_status fp4_choose_input_scales(fp4_quant_context *quant, fp4_conversion *input, fp4_error *err)
{
    const double wanted = quant->recipe->input_amax;
    float *amax;
    const fp4_status status =
        begin(quant, &quant->loaded->input, quant->recipe->inputs, input, &amax, err);
    if (status || wanted == 0) return status;
    if (wanted == FP4_CALIBRATED) return calibrate(quant, amax, err);
    for (int i = 0; i < input->source->count; i++) amax[i] = (float)wanted;
    return FP4_OK;
}

fp4_status fp4_choose_middle_scales(fp4_quant_context *quant, const fp4_operand *source,
                                    fp4_conversion *middle, fp4_error *err)
{
    float *amax;
    return begin(quant, source, quant->recipe->inputs, middle, &amax, err);
}

fp4_status fp4_ensure_converted(const fp4_quant_context *quant, fp4_conversion *conversion,
                                fp4_error *err)
{
    return conversion->result.count ? FP4_OK : fp4_convert(conversion, quant->pool, err);
}
