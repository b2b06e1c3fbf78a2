/* Gives each module its tensor scale and its input's. vLLM keeps one of each for all that it fuses,
 * and does not rescale the codes, so those modules get the widest of theirs. */
#include <float.h>
#include <inttypes.h>

#include "io/export/fusion.h"
#include "io/export/rows.h"
#include "io/export/saved.h"
#include "io/export/steps.h"

static bool is_gate_or_up(const fp4_export_matrix *matrix)
{
    return strcmp(matrix->role, "gate") == 0 || strcmp(matrix->role, "up") == 0;
}

/* The expert that a matrix belongs to, or 0. */
static int64_t group_of(const fp4_module *module, const fp4_export_matrix *matrix)
{
    return fp4_max(matrix->weight->group, module->index);
}

/* These name the set of matrices that share a scale with this one: in the study, and in a server.
 * The caller frees the name. */
typedef char *set_namer(const fp4_export *plan, const fp4_module *module,
                        const fp4_export_matrix *matrix);

static char *in_layer(const fp4_module *module, const fp4_export_matrix *matrix, bool paired)
{
    return fp4_text("%s/%s/%" PRId64, module->layer->row->layer,
                    paired && is_gate_or_up(matrix) ? "gate_up" : matrix->role,
                    group_of(module, matrix));
}

static char *as_studied(const fp4_export *plan, const fp4_module *module,
                        const fp4_export_matrix *matrix)
{
    return in_layer(module, matrix, module->layer->row->shared_scale > 0);
}

static char *as_served(const fp4_export *plan, const fp4_module *module,
                       const fp4_export_matrix *matrix)
{
    if (plan->separate && module->matrix_count == 1) return as_studied(plan, module, matrix);
    char *fused = fp4_fused_name(module->name);
    return fused ? fused : in_layer(module, matrix, true);
}

static bool has_tensor_scale(const fp4_module *module)
{
    return module->layer && fp4_recipe_scales_tensors(module->layer->scheme.recipe);
}

/* Sets each module's `amax`, and `input_amax` too, to the largest in its set. */
static void widen(fp4_export *plan, set_namer *name_set)
{
    json_t *sets = json_object();
    struct {
        float amax, input_amax;
    } *widest = fp4_calloc(plan->module_count, 2 * sizeof *widest), *set;
    for (int pass = 0; pass < 2; pass++)
        for (fp4_module *own = plan->modules; own < plan->modules + plan->module_count; own++)
            for (int i = 0; own->layer && i < own->matrix_count; i++) {
                fp4_export_matrix *matrix = &own->matrices[i];
                char *name = name_set(plan, own, matrix);
                set = &widest[fp4_number_of(sets, name)];
                free(name);
                own->amax = set->amax = fmaxf(set->amax, matrix->amax);
                own->input_amax = set->input_amax = fmaxf(set->input_amax, own->input_amax);
                if (name_set == as_studied) matrix->amax = set->amax;
            }
    free(widest);
    json_decref(sets);
}

/* A result has no FP8 operands, so their maxima are measured again. */
static fp4_status find_amax(const fp4_export *plan, const fp4_module *module,
                            fp4_export_matrix *matrix, fp4_error *err)
{
    if (module->layer->scheme.weights == FP4_CODING_FP8)
        return fp4_matrix_amax(module, matrix, &matrix->amax, err);
    matrix->amax = fp4_operand_number(plan, module->layer->row, matrix->role, matrix->weight->group,
                                      module->index, "amax");
    const float scale = fp4_recipe_tensor_scales(module->layer->scheme.recipe, matrix->amax).decode;
    if (matrix->amax >= 0 && 1 / scale <= FLT_MAX) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s has the maximum %g, whose global scale does not fit in fp32; export MXFP4, "
                    "or give the layer the recipe `none`",
                    module->name, matrix->amax);
}

static fp4_status find_input_amax(const fp4_export *plan, fp4_module *module, fp4_error *err)
{
    const fp4_result_row *row = module->layer->row;
    const int64_t group = group_of(module, module->matrices);
    const bool is_down = strcmp(module->matrices->role, "down") == 0;
    module->input_amax =
        !is_down && module->layer->scheme.inputs == FP4_CODING_FP8
            ? (float)row->input_amax
            : fp4_operand_number(plan, row, is_down ? "middle" : "input", group, group, "amax");
    if (isnan(module->input_amax))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it lacks the maximum of %s's input; run the job again with --fresh",
                        module->name);
    if (fp4_recipes[FP4_RULE_NV].top / module->input_amax <= FLT_MAX) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "no input but zeros reached %s, so it has no input scale; capture more tokens, "
                    "give `%s_amax`, or export a recipe with inputs = \"none\"",
                    module->name, is_down ? "middle" : "input");
}

static void note_changes(fp4_export *plan, const float *studied_inputs)
{
    const fp4_module *example = NULL, *input_example = NULL;
    int weights = 0, inputs = 0;
    for (const fp4_module *own = plan->modules; own < plan->modules + plan->module_count; own++) {
        for (int i = 0; i < own->matrix_count; i++)
            if (own->matrices[i].amax != own->amax && weights++ == 0) example = own;
        if (own->input_amax != studied_inputs[own - plan->modules] && inputs++ == 0)
            input_example = own;
    }
    if (example)
        FP4_NOTE(plan,
                 "quantized %s again, such as %s, under the one scale that a server keeps for all "
                 "that it fuses; to study just what is served, set shared_scale = true, and join "
                 "q, k and v as `fp4run init` does",
                 fp4_format_count(weights, "weight").text, example->name);
    if (input_example)
        FP4_NOTE(plan,
                 "widened %s, such as %s's, to the one that a server keeps for all that it fuses",
                 fp4_format_count(inputs, "input scale").text, input_example->name);
}

/* Only the run has the tokens that GPTQ would need under a new scale. */
static fp4_status check_fitted(const fp4_export *plan, fp4_error *err)
{
    for (const fp4_module *own = plan->modules; own < plan->modules + plan->module_count; own++)
        for (int i = 0; own->layer && own->layer->scheme.recipe->fitted && i < own->matrix_count;
             i++)
            if (own->matrices[i].amax != own->amax)
                return fp4_fail(err, FP4_ERR_INPUT,
                                "layer %s: GPTQ fitted %s under a scale of its own, and a server "
                                "keeps one for all that it fuses; run the job with shared_scale = "
                                "true, and with q, k and v joined as `fp4run init` does",
                                own->layer->row->layer, own->name);
    return FP4_OK;
}

fp4_status fp4_export_choose_scales(fp4_export *plan, fp4_error *err)
{
    float *studied_inputs = fp4_arena_array(&plan->arena, plan->module_count, sizeof(float));
    for (fp4_module *own = plan->modules; own < plan->modules + plan->module_count; own++) {
        fp4_status status = FP4_OK;
        for (int i = 0; !status && has_tensor_scale(own) && i < own->matrix_count; i++)
            status = find_amax(plan, own, &own->matrices[i], err);
        if (!status && fp4_module_scheme(own).static_inputs)
            status = find_input_amax(plan, own, err);
        studied_inputs[own - plan->modules] = own->input_amax;
        if (!status) continue;
        fp4_error_prefix(err, "layer %s under %s", own->layer->row->layer, own->layer->row->recipe);
        return status;
    }
    widen(plan, as_studied);
    widen(plan, as_served);
    if (check_fitted(plan, err)) return FP4_ERR_INPUT;
    note_changes(plan, studied_inputs);
    return FP4_OK;
}
