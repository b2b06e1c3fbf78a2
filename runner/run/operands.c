#include "runner/run/operands.h"

#include "runner/plan/plan.h"

/* A streamed layer's ranges are of its rotated values already. */
static fp4_status find_maxima(const fp4_treatment *how, const fp4_operand *source, float *amax,
                              fp4_error *err)
{
    const int hadamard = fp4_is_streamed(how->loaded) ? 0 : how->recipe->hadamard;
    return fp4_find_maxima(source, hadamard, how->pool, amax, err);
}

static fp4_status begin(const fp4_treatment *how, const fp4_operand *source,
                        const fp4_recipe *recipe, fp4_conversion *conversion, float **amax,
                        fp4_error *err)
{
    *amax = fp4_arena_array(how->arena, source->count, sizeof **amax);
    *conversion = (fp4_conversion){source, recipe, how->recipe->hadamard, *amax};
    return find_maxima(how, source, *amax, err);
}

fp4_status fp4_treat_weights(fp4_treatment *how, int stage, fp4_conversion *weights, fp4_error *err)
{
    const fp4_layer *layer = how->loaded->layer;
    float *amax;
    const fp4_status status =
        begin(how, &how->loaded->weights[stage], how->recipe->weights, weights, &amax, err);
    const bool scaled = fp4_recipe_scales_tensors(weights->recipe);
    if (fp4_keeps_own_bytes(layer, stage, how->recipe)) {
        weights->given = &how->loaded->given[stage];
        for (int i = 0; scaled && i < weights->given->count; i++)
            amax[i] = weights->given->matrices[i].tensor.decode * fp4_recipes[FP4_NVFP4].top;
    } else if (how->recipe->shared_scale && scaled && layer->stages[stage].sides == 2) {
        for (int g = 0, up = layer->group_count; g < layer->group_count; g++, up++)
            amax[g] = amax[up] = fmaxf(amax[g], amax[up]);
    }
    return status;
}

static fp4_status calibrate(fp4_treatment *how, float *amax, fp4_error *err)
{
    const fp4_loaded *loaded = how->loaded;
    const fp4_argument *argument = &loaded->layer->arguments[FP4_CALIBRATION];
    if (loaded->bad_calibration.text[0])
        return fp4_fail(err, FP4_ERR_INPUT, "%s", loaded->bad_calibration.text);
    float *seen = fp4_arena_array(how->arena, loaded->calibration.count, sizeof *seen);
    const fp4_status status = find_maxima(how, &loaded->calibration, seen, err);
    for (int g = 0; !status && g < loaded->input.count; g++) {
        const int t = argument->per_group ? g : 0;
        if (seen[t] > 0) amax[g] = seen[t];
        if (seen[t] > 0 || amax[g] == 0) continue;
        how->fell_back = true;
        if (how->recipe->may_fall_back) continue;
        char expert[32] = "the layer";
        if (argument->per_group) snprintf(expert, sizeof expert, "expert %d", g);
        return fp4_fail(err, FP4_ERR_INPUT,
                        "layer %s: calibration never reached %s: %s is empty or all zeros; "
                        "calibrate on more tokens, or set the recipe's fallback to \"dynamic\"",
                        loaded->layer->settings->name, expert, argument->references[t]);
    }
    return status;
}

fp4_status fp4_treat_input(fp4_treatment *how, fp4_conversion *input, fp4_error *err)
{
    const double wanted = how->recipe->input_amax;
    float *amax;
    const fp4_status status =
        begin(how, &how->loaded->input, how->recipe->inputs, input, &amax, err);
    if (status || wanted == 0) return status;
    if (wanted == FP4_CALIBRATED) return calibrate(how, amax, err);
    for (int i = 0; i < input->source->count; i++) amax[i] = (float)wanted;
    return FP4_OK;
}

fp4_status fp4_treat_middle(fp4_treatment *how, const fp4_operand *source, fp4_conversion *middle,
                            fp4_error *err)
{
    float *amax;
    return begin(how, source, how->recipe->inputs, middle, &amax, err);
}

fp4_status fp4_need_result(const fp4_treatment *how, fp4_conversion *conversion, fp4_error *err)
{
    return conversion->result.count ? FP4_OK : fp4_convert(conversion, how->pool, err);
}
