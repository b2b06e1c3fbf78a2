/* Picks the result's rows to export, and refuses recipes that the format cannot express. */
#include <math.h>

#include "io/export/export.h"
#include "quant/recipe.h"

/* Adds `name` to the set, and returns whether it was new. */
static bool add_if_new(json_t *seen, const char *name)
{
    return !json_object_get(seen, name) &&
           json_object_set_new_nocheck(seen, name, json_true()) == 0;
}

static fp4_status choose_recipe(fp4_export *plan, const fp4_result_row *rows, int64_t count,
                                fp4_error *err)
{
    json_t *seen = json_object();
    char names[sizeof err->text / 2] = "";
    for (const fp4_result_row *row = rows; row < rows + count; row++) {
        if (!add_if_new(seen, row->recipe)) continue;
        const size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", row->recipe);
    }
    if (!plan->recipe && json_object_size(seen) == 1) plan->recipe = rows[0].recipe;
    const bool found = plan->recipe && json_object_get(seen, plan->recipe);
    json_decref(seen);
    if (found) return FP4_OK;
    if (!plan->recipe)
        return fp4_fail(err, FP4_ERR_INPUT, "choose one of its recipes with --recipe: %s", names);
    return fp4_fail(err, FP4_ERR_INPUT, "it has no recipe \"%s\"; choose one of %s", plan->recipe,
                    names);
}

/* Older result files do not name each operand's recipe. They had only built-in recipes, so the
 * row's own recipe name applies. */
static const char *operand_recipe(const fp4_result_row *row, const char *named)
{
    return named[0] ? named : row->recipe;
}

static bool is_four_bit(const char *name, fp4_format *format)
{
    const fp4_recipe *recipe = fp4_recipe_find(name);
    if (!recipe || !fp4_recipe_is_fp4(recipe)) return false;
    *format = recipe->format;
    return true;
}

static fp4_status check_recipe(fp4_export *plan, const fp4_result_row *row, fp4_error *err)
{
    const char *weights = operand_recipe(row, row->weight_recipe);
    const char *inputs = operand_recipe(row, row->input_recipe);
    const bool quantizes_inputs = strcmp(inputs, "none") != 0;
    fp4_format format, input_format;
    if (row->hadamard > 0)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it rotates its operands, which the packed formats cannot express; export "
                        "a recipe without `hadamard`");
    if (!is_four_bit(weights, &format))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "its weights are %s, which the packed formats cannot express; export a "
                        "recipe with NVFP4 or MXFP4 weights",
                        strcmp(weights, "none") == 0 ? "not quantized" : weights);
    if (quantizes_inputs && (!is_four_bit(inputs, &input_format) || input_format != format))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it mixes %s weights with %s inputs, which the packed formats cannot "
                        "express; give both one format, or set inputs = \"none\"",
                        weights, inputs);
    if (plan->layer_count > 0 &&
        (format != plan->format || quantizes_inputs != plan->quantizes_inputs))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "layer %s has other formats under this recipe's name, and a checkpoint has "
                        "one scheme; define the recipe once, for the whole job",
                        plan->layers[0]->layer);
    plan->format = format;
    plan->quantizes_inputs = quantizes_inputs;
    return FP4_OK;
}

static fp4_status take_layer(fp4_export *plan, const fp4_result_row *row, fp4_error *err)
{
    if (fp4_check_usable(&plan->result, row, err)) return FP4_ERR_INPUT;
    if (!isnan(plan->min_sqnr_db) && isnan(row->metrics.sqnr_db))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it has no output SQNR to hold to --min-sqnr; run it on some tokens, with "
                        "accuracy = true");
    if (row->metrics.sqnr_db < plan->min_sqnr_db) {
        plan->spared[plan->spared_count++] = row;
        return FP4_OK;
    }
    const fp4_status status = check_recipe(plan, row, err);
    if (!status) plan->layers[plan->layer_count++] = row;
    return status;
}

/* Takes the first row of each layer, since its other kernels and replicas save no tensors. */
static fp4_status take_layers(fp4_export *plan, const fp4_result_row *rows, int64_t count,
                              fp4_error *err)
{
    plan->layers = fp4_arena_array(&plan->arena, count, sizeof(const fp4_result_row *));
    plan->spared = fp4_arena_array(&plan->arena, count, sizeof(const fp4_result_row *));
    json_t *seen = json_object();
    fp4_status status = FP4_OK;
    for (const fp4_result_row *row = rows; !status && row < rows + count; row++) {
        if (strcmp(row->recipe, plan->recipe) != 0 || !add_if_new(seen, row->layer)) continue;
        status = take_layer(plan, row, err);
        if (status) fp4_error_prefix(err, "layer %s under %s", row->layer, row->recipe);
    }
    json_decref(seen);
    if (status || plan->layer_count > 0) return status;
    double best = -INFINITY;
    for (int i = 0; i < plan->spared_count; i++)
        best = fmax(best, plan->spared[i]->metrics.sqnr_db);
    return fp4_fail(err, FP4_ERR_INPUT,
                    "no layer reaches %g dB under %s, and the best has %.2f; lower --min-sqnr",
                    plan->min_sqnr_db, plan->recipe, best);
}

fp4_status fp4_export_choose_layers(fp4_export *plan, fp4_error *err)
{
    fp4_status status = fp4_results_load(plan->result_path, false, &plan->result, err);
    if (!status) status = fp4_check_whole(&plan->result, err);
    if (status) return status;
    const fp4_result_row *rows = plan->result.rows;
    const int64_t count = plan->result.count;
    status = choose_recipe(plan, rows, count, err);
    if (!status) status = take_layers(plan, rows, count, err);
    if (status) fp4_error_prefix(err, "%s", plan->result_path);
    return status;
}
