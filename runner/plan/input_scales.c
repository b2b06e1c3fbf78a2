/* Applies what a checkpoint stores, beside its weights, about their inputs. */
#include "runner/plan/planner.h"

static bool examine(fp4_planner *p, const fp4_argument *side, int t, fp4_input_scales *scales)
{
    fp4_error err;
    const fp4_status status = fp4_examine_weight(&side->tensors[t], scales, &err);
    if (scales->column_factors) fp4_arena_keep(&p->plan->job.arena, scales->column_factors);
    return !status || FP4_DIAGNOSE(p, side->setting, "%s: %s", side->setting, err.text);
}

/* Gives the factors of a weight's tensor `t` to its input, and to that input's calibration. Weights
 * that share an input must agree on them. */
static bool take_factors(fp4_planner *p, fp4_role role, int t, const float *factors)
{
    const fp4_argument *side = &p->layer->arguments[role], *input = &p->layer->arguments[FP4_INPUT];
    const fp4_argument *calibration = &p->layer->arguments[FP4_CALIBRATION];
    const bool one_each = input->per_group && side->per_group;
    if (factors && (role == FP4_DOWN || side->transposed))
        return FP4_DIAGNOSE(p, side->setting,
                            "%s has a pre_quant_scale, which applies only to a layer's `input`; "
                            "run it as the [N, K] `weight` of a gemm",
                            side->references[t]);
    for (int g = one_each ? t : 0; role != FP4_DOWN && g < (one_each ? t + 1 : input->count); g++) {
        fp4_tensor *own = &input->tensors[g];
        if (role == FP4_GATE && (one_each || t == 0)) own->column_factors = factors;
        if (!fp4_same_factors(own->column_factors, factors, fp4_dims_columns(&own->dims)))
            return FP4_DIAGNOSE(p, side->setting,
                                "%s has another pre_quant_scale than the other weights on its "
                                "input; give it a layer, or an input, of its own",
                                side->references[t]);
        if (g < calibration->count) calibration->tensors[g].column_factors = factors;
    }
    return true;
}

/* A server that fuses weights, or runs experts in one kernel, keeps the widest of their scales. */
static bool examine_weights(fp4_planner *p)
{
    for (fp4_role role = FP4_GATE; role <= FP4_DOWN; role++) {
        const fp4_argument *side = &p->layer->arguments[role];
        float *amax = &p->layer->gemms[role == FP4_DOWN].stored_amax;
        for (int t = 0; t < side->count && !side->second; t++) {
            fp4_input_scales scales;
            if (!examine(p, side, t, &scales) || !take_factors(p, role, t, scales.column_factors))
                return false;
            *amax = fmaxf(*amax, scales.amax);
        }
    }
    return true;
}

static fp4_named_recipe *own_recipes(fp4_planner *p)
{
    fp4_settings *copy = fp4_arena_array(&p->plan->job.arena, 1, sizeof *copy);
    *copy = *p->layer->settings;
    p->layer->settings = copy;
    return fp4_own_recipes(&p->plan->job, copy);
}

static double *static_amax(fp4_named_recipe *recipe, int gemm)
{
    return gemm ? &recipe->middle_amax : &recipe->input_amax;
}

/* Puts the checkpoint's maximum for one GEMM's input into each recipe that asks for it. */
static bool take_amax(fp4_planner *p, int gemm)
{
    const fp4_settings *settings = p->layer->settings;
    const fp4_argument *weight = &p->layer->arguments[gemm ? FP4_DOWN : FP4_GATE];
    const float amax = p->layer->gemms[gemm].stored_amax;
    fp4_named_recipe *own = NULL;
    for (int i = 0; i < settings->recipe_count; i++) {
        fp4_named_recipe recipe = settings->recipes[i];
        if (*static_amax(&recipe, gemm) != FP4_FROM_CHECKPOINT) continue;
        if (amax == 0 && weight->count > 0)
            return FP4_DIAGNOSE(p, "recipes",
                                "recipe \"%s\" takes %s from the checkpoint, but %s has no "
                                "positive input_scale or input_global_scale; give a number",
                                recipe.name, gemm ? "middle_amax" : "input_amax",
                                weight->references[0]);
        if (!own) own = own_recipes(p);
        *static_amax(&own[i], gemm) = amax;
    }
    return true;
}

bool fp4_take_input_scales(fp4_planner *p)
{
    return examine_weights(p) && take_amax(p, 0) && take_amax(p, 1);
}
