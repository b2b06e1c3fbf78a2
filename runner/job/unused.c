#include "runner/job/unused.h"

#include <jansson.h>

#include "runner/job/limits.h"
#include "runner/say.h"

/* Whether a setting changes what the layer does under the recipe. */
typedef bool effect(const fp4_settings *layer, const fp4_named_recipe *recipe);

static bool is_gated(const fp4_settings *layer, const fp4_named_recipe *recipe)
{
    return layer->op == FP4_DUAL_GEMM || layer->op == FP4_MLP;
}

static bool is_fused(const fp4_settings *layer, const fp4_named_recipe *recipe)
{
    return layer->gate_up || layer->gate_up_bias;
}

static bool is_calibrated(const fp4_settings *layer, const fp4_named_recipe *recipe)
{
    return recipe->input_amax == FP4_CALIBRATED ||
           (recipe->middle_amax == FP4_CALIBRATED && layer->op == FP4_MLP);
}

static bool takes_calibration(const fp4_settings *layer, const fp4_named_recipe *recipe)
{
    return recipe->weights->fitted || is_calibrated(layer, recipe);
}

static bool has_middle(const fp4_settings *layer, const fp4_named_recipe *recipe)
{
    return layer->op == FP4_MLP;
}

static bool has_two_scales(const fp4_settings *layer, const fp4_named_recipe *recipe)
{
    return is_gated(layer, recipe) && fp4_recipe_scales_tensors(recipe->weights);
}

static bool can_save(const fp4_settings *layer, const fp4_named_recipe *recipe)
{
    return !(layer->save & FP4_SAVE_QUANTIZED) || recipe->weights->rule != FP4_RULE_NONE ||
           fp4_recipe_is_fp4(recipe->inputs);
}

static bool has_peers(const fp4_settings *layer, const fp4_named_recipe *recipe)
{
    return layer->distribute == FP4_REPLICATE && layer->timing.repeats > 0;
}

static bool is_repeated(const fp4_settings *layer, const fp4_named_recipe *recipe)
{
    return layer->distribute == FP4_REPLICATE || layer->timing.duration > 0;
}

static bool is_spread(const fp4_settings *layer, const fp4_named_recipe *recipe)
{
    return layer->distribute == FP4_EXPERTS && layer->topk_ids;
}

static bool can_distribute(const fp4_settings *layer, const fp4_named_recipe *recipe)
{
    return layer->distribute != FP4_EXPERTS || layer->topk_ids;
}

static const char not_spread[] = "it needs `topk_ids`, and distribute = \"experts\"";

static const struct {
    const char *name;
    effect *matters;
    const char *why_not;
} rules[] = {
    {"activation", is_gated, "no layer has a gate"},
    {"gate_up_order", is_fused, "it orders only `gate_up` and `gate_up_bias`"},
    {"calibration", takes_calibration,
     "none of the layer's recipes has a \"calibrated\" maximum, or is GPTQ"},
    {"fallback", is_calibrated, "the recipe has no \"calibrated\" maximum"},
    {"middle_amax", has_middle, "only an `mlp` has a middle"},
    {"shared_scale", has_two_scales, "it takes a gate and an up, in a format with a tensor scale"},
    {"save", can_save, "no recipe has quantized weights or 4-bit inputs to save as \"quantized\""},
    {"distribute", can_distribute, "only a layer with `topk_ids` has experts to spread"},
    {"placement", is_spread, not_spread},
    {"sums", is_spread, not_spread},
    {"estimate", is_spread, not_spread},
    {"min_speed", has_peers,
     "it compares replicas, and needs `timing` and distribute = \"replicate\""},
    {"equal_checksums", is_repeated, "it needs a `duration`, or distribute = \"replicate\""},
};

/* The layers that one setting of the job's text may reach. */
typedef struct {
    const fp4_job *job;
    const fp4_settings *first, *end;
    const char
        *inherited; /* if not NULL, only those layers that lack their own setting of this name */
    int recipe;     /* the one recipe that it belongs to, or -1 */
} reach;

static void warn(const fp4_job *job, const config_setting_t *setting, const char *why)
{
    fp4_error place = fp4_setting_place(&job->diagnostics, setting);
    fp4_say("warning: %s: `%s` has no effect: %s", place.text, config_setting_name(setting), why);
}

static bool reaches(const reach *scope, const fp4_settings *layer)
{
    return !scope->inherited || !config_setting_get_member(layer->source, scope->inherited);
}

static bool matters_anywhere(const reach *scope, effect *matters)
{
    for (const fp4_settings *layer = scope->first; layer < scope->end; layer++)
        for (int r = 0; reaches(scope, layer) && r < layer->recipe_count; r++)
            if ((scope->recipe < 0 || scope->recipe == r) &&
                (!matters || matters(layer, &layer->recipes[r])))
                return true;
    return false;
}

static void check_setting(reach scope, const config_setting_t *setting);

static void check_members(reach scope, const config_setting_t *group)
{
    for (int i = 0; config_setting_is_group(group) && i < config_setting_length(group); i++)
        check_setting(scope, config_setting_get_elem(group, i));
}

static void check_setting(reach scope, const config_setting_t *setting)
{
    const char *name = config_setting_name(setting);
    for (int i = 0; i < FP4_COUNT(rules); i++)
        if (strcmp(name, rules[i].name) == 0 && !matters_anywhere(&scope, rules[i].matters))
            warn(scope.job, setting, rules[i].why_not);
    if (strcmp(name, "accept") == 0) check_members(scope, setting);
    if (strcmp(name, "recipes") != 0) return;
    check_members(scope, setting); /* a single recipe needs no list */
    for (scope.recipe = 0;
         fp4_is_sequence(setting) && scope.recipe < config_setting_length(setting); scope.recipe++)
        check_members(scope, config_setting_get_elem(setting, scope.recipe));
}

static void check_top(const reach *all)
{
    const config_setting_t *root = config_root_setting(&all->job->config);
    for (int i = 0; i < config_setting_length(root); i++) {
        const config_setting_t *setting = config_setting_get_elem(root, i);
        reach scope = *all;
        /* --set replaces the layers' own settings too. */
        if (!fp4_is_override(setting)) scope.inherited = config_setting_name(setting);
        if (matters_anywhere(&scope, NULL))
            check_setting(scope, setting);
        else
            warn(all->job, setting, "every layer has its own");
    }
}

/* A --set goes into every layer, and it is enough that one of them uses it. */
static void check_layers(const reach *all)
{
    for (reach copies = *all; copies.first < all->end; copies.first = copies.end) {
        const config_setting_t *group = copies.first->source;
        for (copies.end = copies.first; copies.end < all->end && copies.end->source == group;)
            copies.end++;
        for (int i = 0; i < config_setting_length(group); i++) {
            const config_setting_t *setting = config_setting_get_elem(group, i);
            if (!fp4_is_override(setting))
                check_setting(copies, setting);
            else if (copies.first == all->first &&
                     !fp4_option_find(config_setting_name(setting), FP4_IN_JOB))
                check_setting(*all, setting);
        }
    }
}

/* An alias with {g} in it may stand for any, and is noted as "". */
static void note_alias(json_t *aliases, const char *reference)
{
    char alias[FP4_LONGEST_WORD + 1] = "";
    if (!reference) return;
    memcpy(alias, reference, fp4_min((int64_t)strcspn(reference, ":"), FP4_LONGEST_WORD));
    json_object_set_new_nocheck(aliases, strchr(alias, '{') ? "" : alias, json_true());
}

/* An unused input is only a note, since jobs often include one list of inputs that serves them all.
 */
static void check_sources(const fp4_job *job)
{
    const config_setting_t *seed = config_lookup(&job->config, "seed");
    if (!seed && job->input_count == 0) return;
    json_t *aliases = json_object();
    for (const fp4_settings *layer = job->all_layers; layer < job->all_layers + job->all_count;
         layer++) {
        for (const fp4_option *option = fp4_options; option->name; option++)
            if (option->kind == FP4_OPTION_TENSOR)
                note_alias(aliases, *(const char *const *)((const char *)layer + option->offset));
        note_alias(aliases, layer->topk_ids);
        note_alias(aliases, layer->rows.tensor);
        if (layer->rows.groups > 0 && !layer->rows.counts) note_alias(aliases, "random");
    }
    if (seed && !json_object_get(aliases, "random"))
        warn(job, seed, "no tensor is `random`, and no rows are drawn");
    for (int i = 0; i < job->input_count; i++)
        if (!json_object_get(aliases, job->inputs[i].alias) && !json_object_get(aliases, ""))
            fp4_say("note: %s: no layer reads input `%s`",
                    fp4_setting_place(&job->diagnostics, job->inputs[i].source).text,
                    job->inputs[i].alias);
    json_decref(aliases);
}

void fp4_warn_of_unused_settings(const fp4_job *job)
{
    const reach all = {job, job->all_layers, job->all_layers + job->all_count, .recipe = -1};
    check_top(&all);
    check_layers(&all);
    check_sources(job);
}
