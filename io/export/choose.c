/* Chooses a recipe for each layer, by the user's --recipe RECIPE and --recipe PATTERN=RECIPE. */
#include <fnmatch.h>
#include <strings.h>

#include "io/export/steps.h"

/* As a choice, this leaves a layer in bf16 even if the job has no such recipe. */
static const char NONE[] = "none";

typedef struct {
    const char *pattern; /* NULL for the recipe of all layers that no pattern names */
    const char *recipe;
    bool matched;
} choice;

typedef struct {
    fp4_export *plan;
    choice *choices;
    json_t *recipes; /* has the name of each */
    fp4_error known; /* those names, for messages */
} chooser;

static void list_recipes(chooser *c, const fp4_result_row *rows, int64_t count)
{
    for (const fp4_result_row *row = rows; row < rows + count; row++) {
        if (json_object_get(c->recipes, row->recipe)) continue;
        const size_t used = strlen(c->known.text);
        snprintf(c->known.text + used,
                 sizeof c->known.text / 2 - fp4_min(used, sizeof c->known.text / 2), "%s%s",
                 fp4_number_of(c->recipes, row->recipe) ? ", " : "", row->recipe);
    }
}

/* The recipe as the job spells it, or NULL. Case matters only between names that differ in it. */
static const char *find_recipe(const chooser *c, const char *text)
{
    if (json_object_get(c->recipes, text)) return text;
    const char *name;
    json_t *unused;
    json_object_foreach(c->recipes, name, unused)
    {
        if (strcasecmp(name, text) == 0) return FP4_PLAN_TEXT(c->plan, "%s", name);
    }
    return strcasecmp(text, NONE) == 0 ? NONE : NULL;
}

/* A recipe's own name may have a = in it. */
static fp4_status parse_choice(const chooser *c, const char *text, choice *out, fp4_error *err)
{
    const char *equals = strchr(text, '=');
    if (equals && find_recipe(c, text)) equals = NULL;
    const char *name = equals ? equals + 1 : text;
    *out = (choice){equals ? FP4_PLAN_TEXT(c->plan, "%.*s", (int)(equals - text), text) : NULL,
                    find_recipe(c, name)};
    if (out->recipe) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "it has no recipe \"%s\"; choose one of %s", name,
                    c->known.text);
}

/* Warns if a choice replaces an earlier one for the same layers. The command line has done so for
 * one that is repeated to the letter. */
static void warn_if_repeated(const chooser *c, int later)
{
    const char *const *texts = c->plan->choices, *pattern = c->choices[later].pattern;
    for (int i = later - 1; i >= 0; i--) {
        const char *own = c->choices[i].pattern;
        if (own && pattern ? strcmp(own, pattern) != 0 : own != pattern) continue;
        if (strcmp(texts[i], texts[later]) != 0)
            FP4_NOTE(c->plan, "warning: --recipe is given twice; %s counts, and %s has no effect",
                     texts[later], texts[i]);
        return;
    }
}

/* The last pattern that matches the layer, else the last plain recipe, else NULL. */
static const choice *choice_for(const chooser *c, const char *layer)
{
    const choice *plain = NULL, *named = NULL;
    for (choice *own = c->choices; own < c->choices + c->plan->choice_count; own++)
        if (!own->pattern) {
            plain = own;
        } else if (strcmp(own->pattern, layer) == 0 || fnmatch(own->pattern, layer, 0) == 0) {
            own->matched = true;
            named = own;
        }
    return named ? named : plain;
}

/* Finds the chosen row among the `count` of one layer, or leaves *row NULL. Of a recipe's rows only
 * the first has saved tensors. */
static fp4_status choose_row(const chooser *c, const fp4_result_row *const *rows, int64_t count,
                             const fp4_result_row **row, fp4_error *err)
{
    const char *layer = rows[0]->layer;
    const choice *wanted = choice_for(c, layer);
    *row = NULL;
    for (int64_t i = 0; i < count; i++) {
        if (!fp4_row_is_first(rows[i])) continue;
        if (!wanted && *row)
            return fp4_fail(err, FP4_ERR_INPUT, "choose one of its recipes with --recipe: %s",
                            c->known.text);
        if (!wanted || strcmp(rows[i]->recipe, wanted->recipe) == 0) *row = rows[i];
    }
    if (*row || !wanted || strcmp(wanted->recipe, NONE) == 0) return FP4_OK;
    if (wanted->pattern)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "layer %s has no recipe \"%s\"; add it to the job, or narrow the pattern",
                        layer, wanted->recipe);
    FP4_NOTE(c->plan, "%s stays unquantized: it has no recipe %s", layer, wanted->recipe);
    return FP4_OK;
}

static fp4_status take_row(fp4_export *plan, const fp4_result_row *row, fp4_error *err)
{
    fp4_export_layer *layer = &plan->layers[plan->layer_count];
    *layer = (fp4_export_layer){row};
    const fp4_status status = fp4_scheme_of(row, &layer->scheme, err);
    if (status) fp4_error_prefix(err, "layer %s under %s", row->layer, row->recipe);
    plan->layer_count += !status && layer->scheme.weights;
    return status;
}

static int by_place(const void *a, const void *b)
{
    const fp4_result_row *x = ((const fp4_export_layer *)a)->row;
    const fp4_result_row *y = ((const fp4_export_layer *)b)->row;
    return (x > y) - (x < y);
}

static fp4_status choose_rows(const chooser *c, const fp4_result_row *rows, int64_t count,
                              fp4_error *err)
{
    fp4_export *plan = c->plan;
    const fp4_row_index index = fp4_index_rows(rows, count);
    fp4_status status = FP4_OK;
    for (int64_t first = 0, end = 0; !status && first < count; first = end) {
        while (end < count && strcmp(index.sorted[end]->layer, index.sorted[first]->layer) == 0)
            end++;
        const fp4_result_row *row;
        status = choose_row(c, index.sorted + first, end - first, &row, err);
        if (!status && row) status = take_row(plan, row, err);
    }
    free((void *)index.sorted);
    qsort(plan->layers, plan->layer_count, sizeof *plan->layers, by_place);
    return status;
}

fp4_status fp4_export_choose(fp4_export *plan, const fp4_result_row *rows, int64_t count,
                             fp4_error *err)
{
    chooser c = {plan, fp4_arena_array(&plan->arena, plan->choice_count, sizeof(choice)),
                 json_object()};
    plan->layers = fp4_arena_array(&plan->arena, count, sizeof *plan->layers);
    list_recipes(&c, rows, count);
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < plan->choice_count; i++)
        status = parse_choice(&c, plan->choices[i], &c.choices[i], err);
    for (int i = 0; !status && i < plan->choice_count; i++) warn_if_repeated(&c, i);
    if (!status) status = choose_rows(&c, rows, count, err);
    json_decref(c.recipes);
    for (int i = 0; !status && i < plan->choice_count; i++)
        if (c.choices[i].pattern && !c.choices[i].matched)
            return fp4_fail(err, FP4_ERR_INPUT,
                            "--recipe %s matches no layer; give a pattern such as 'qkv*'",
                            plan->choices[i]);
    if (status || plan->layer_count > 0) return status;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "no layer's weights are quantized under that choice; choose among %s",
                    c.known.text);
}
