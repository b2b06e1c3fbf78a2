#include "runner/job/settings.h"

#include "io/dims.h"
#include "io/nearest.h"
#include "kernels/problem.h"
#include "runner/job/limits.h"

static void read_choices(const fp4_setting_reader *reader, const config_setting_t *setting,
                         const fp4_option *option, int *bits)
{
    const bool several = fp4_is_sequence(setting);
    *bits = 0;
    for (int i = 0, index = 0; i < (several ? config_setting_length(setting) : 1); i++)
        if (fp4_read_choice(reader, several ? config_setting_get_elem(setting, i) : setting,
                            option->choices, &index))
            *bits |= 1 << index;
}

static const fp4_recipe *find_recipe(const fp4_setting_reader *reader,
                                     const config_setting_t *location, const char *name)
{
    const fp4_recipe *recipe = fp4_recipe_find(name);
    if (recipe) return recipe;
    fp4_nearest nearest = {.wanted = name};
    for (recipe = fp4_recipes; recipe->name; recipe++) fp4_nearest_offer(&nearest, recipe->name);
    fp4_diagnose(reader->diagnostics, location,
                 "recipe \"%s\" is not known; the nearest is \"%s\", and \"none\" keeps bf16", name,
                 nearest.best);
    return NULL;
}

static fp4_named_recipe recipe_from(const fp4_setting_reader *reader,
                                    const config_setting_t *location, const fp4_settings *group)
{
    const fp4_recipe *base = find_recipe(reader, location, group->recipe.base);
    const fp4_recipe *weights =
        group->recipe.weights ? find_recipe(reader, location, group->recipe.weights) : base;
    const fp4_recipe *inputs =
        group->recipe.inputs ? find_recipe(reader, location, group->recipe.inputs) : base;
    const int hadamard = (int)group->recipe.hadamard;
    if (!base || !weights || !inputs) return (fp4_named_recipe){0};
    if (hadamard && (hadamard < 16 || (hadamard & (hadamard - 1))))
        fp4_diagnose(reader->diagnostics, location,
                     "hadamard: %d is no size of rotation; give 16, 32, 64 or 128", hadamard);
    if ((group->recipe.input_amax || group->recipe.middle_amax) &&
        !fp4_recipe_scales_tensors(inputs))
        fp4_diagnose(reader->diagnostics, location,
                     "%s: %s has no tensor scale; remove it, or use an NVFP4 recipe",
                     group->recipe.input_amax ? "input_amax" : "middle_amax", inputs->name);
    return (fp4_named_recipe){group->recipe.name ? group->recipe.name : base->name,
                              weights,
                              &fp4_recipes[inputs->for_inputs],
                              hadamard,
                              group->recipe.shared_scale,
                              group->recipe.fallback,
                              group->recipe.input_amax,
                              group->recipe.middle_amax};
}

/* The recipe's name is NULL if it could not be read. */
static fp4_named_recipe read_recipe(const fp4_setting_reader *reader,
                                    const config_setting_t *setting)
{
    fp4_settings group = {0};
    const bool read = config_setting_is_group(setting)
                          ? fp4_settings_read(reader, setting, FP4_IN_RECIPE, &group)
                          : (group.recipe.base = fp4_read_text(reader, setting, false)) != NULL;
    return read ? recipe_from(reader, setting, &group) : (fp4_named_recipe){0};
}

static void read_amax(const fp4_setting_reader *reader, const config_setting_t *setting,
                      double *amax)
{
    int index;
    if (config_setting_is_number(setting))
        fp4_read_real(reader, setting, 1e-30, 3e38, amax);
    else if (fp4_read_choice(reader, setting, (const char *[]){"calibrated", "checkpoint", NULL},
                             &index))
        *amax = index == 0 ? FP4_CALIBRATED : FP4_FROM_CHECKPOINT;
}

static void read_recipes(const fp4_setting_reader *reader, const config_setting_t *setting,
                         fp4_settings *settings)
{
    const bool several = fp4_is_sequence(setting);
    const int count = several ? config_setting_length(setting) : 1;
    if (count > FP4_MAX_RECIPES) {
        fp4_diagnose(reader->diagnostics, setting, "recipes: it has %d; give up to %d", count,
                     FP4_MAX_RECIPES);
        return;
    }
    fp4_named_recipe *recipes = fp4_arena_array(reader->arena, count, sizeof *recipes);
    int kept = 0;
    if (count == 0)
        fp4_diagnose(reader->diagnostics, setting,
                     "recipes: it is empty; name one, as in [\"nvfp4\"]");
    for (int i = 0; i < count; i++) {
        const config_setting_t *element = several ? config_setting_get_elem(setting, i) : setting;
        const fp4_named_recipe recipe = read_recipe(reader, element);
        if (!recipe.name) continue;
        for (int j = 0; j < kept; j++)
            if (strcmp(recipes[j].name, recipe.name) == 0)
                fp4_diagnose(reader->diagnostics, element,
                             "recipe \"%s\" is listed twice; drop or rename one", recipe.name);
        recipes[kept++] = recipe;
    }
    settings->recipes = recipes;
    settings->recipe_count = kept;
}

/* A layer's group, such as `timing`, replaces the job's as a whole. So a setting that it leaves out
 * takes the default, and not the job's value. */
static void read_subgroup(const fp4_setting_reader *reader, const config_setting_t *setting,
                          fp4_scope scope, const char *example, fp4_settings *settings)
{
    fp4_settings_default(reader, scope, settings);
    if (config_setting_is_group(setting))
        fp4_settings_read(reader, setting, scope, settings);
    else
        fp4_diagnose(reader->diagnostics, setting, "%s: write it as %s", fp4_setting_name(setting),
                     example);
}

static void read_timing(const fp4_setting_reader *reader, const config_setting_t *setting,
                        fp4_settings *settings)
{
    if (config_setting_type(setting) != CONFIG_TYPE_BOOL)
        read_subgroup(reader, setting, FP4_IN_TIMING, "{ repeats = 50; }, or false", settings);
    else if (config_setting_get_bool(setting))
        fp4_settings_default(reader, FP4_IN_TIMING, settings);
    else
        memset(&settings->timing, 0, sizeof settings->timing);
}

static void read_row_counts(const fp4_setting_reader *reader, const config_setting_t *setting,
                            fp4_settings *settings)
{
    const int count = config_setting_length(setting);
    int64_t *counts = fp4_arena_array(reader->arena, count, sizeof *counts);
    if (count < 1 || count > FP4_MAX_GROUPS)
        fp4_diagnose(reader->diagnostics, setting, "rows: it has %d groups; give 1 to %d", count,
                     FP4_MAX_GROUPS);
    for (int i = 0; i < count; i++)
        fp4_read_integer(reader, config_setting_get_elem(setting, i), 0, FP4_MAX_ELEMENTS,
                         &counts[i]);
    settings->rows.counts = counts;
    settings->rows.groups = count;
}

static void read_rows(const fp4_setting_reader *reader, const config_setting_t *setting,
                      fp4_settings *settings)
{
    if (fp4_is_sequence(setting))
        read_row_counts(reader, setting, settings);
    else if (config_setting_type(setting) == CONFIG_TYPE_STRING)
        settings->rows.tensor = fp4_read_text(reader, setting, false);
    else
        read_subgroup(reader, setting, FP4_IN_ROWS,
                      "[80, 0, 176], \"alias:tensor\" or { groups = 8; skew = 1.0; }", settings);
}

static void read_option(const fp4_setting_reader *reader, const config_setting_t *setting,
                        const fp4_option *option, fp4_settings *settings)
{
    void *value = (char *)settings + option->offset;
    const char **text = value;
    switch (option->kind) {
    case FP4_OPTION_TEXT: *text = fp4_read_text(reader, setting, false); break;
    case FP4_OPTION_TENSOR: *text = fp4_read_text(reader, setting, true); break;
    case FP4_OPTION_NAME: *text = fp4_read_name(reader, setting); break;
    case FP4_OPTION_INTEGER:
        fp4_read_integer(reader, setting, option->min, option->max, value);
        break;
    case FP4_OPTION_REAL:
        fp4_read_real(reader, setting, (double)option->min, (double)option->max, value);
        break;
    case FP4_OPTION_AMAX: read_amax(reader, setting, value); break;
    case FP4_OPTION_BOOL: fp4_read_bool(reader, setting, value); break;
    case FP4_OPTION_CHOICE: fp4_read_choice(reader, setting, option->choices, value); break;
    case FP4_OPTION_CHOICES: read_choices(reader, setting, option, value); break;
    case FP4_OPTION_RECIPES: read_recipes(reader, setting, settings); break;
    case FP4_OPTION_TIMING: read_timing(reader, setting, settings); break;
    case FP4_OPTION_ROWS: read_rows(reader, setting, settings); break;
    case FP4_OPTION_ACCEPT:
        read_subgroup(reader, setting, FP4_IN_ACCEPT, "{ min_speed = 0.9; }", settings);
        settings->accept.enabled = true;
        break;
    case FP4_OPTION_ESTIMATE:
        read_subgroup(reader, setting, FP4_IN_ESTIMATE, "{ ranks = 8; bandwidth = 150.0; }",
                      settings);
        break;
    case FP4_OPTION_STRUCTURE: break;
    }
}

void fp4_settings_default(const fp4_setting_reader *reader, unsigned scopes, fp4_settings *settings)
{
    for (const fp4_option *option = fp4_options; option->name; option++) {
        if (!option->initial || !(option->scopes & scopes)) continue;
        char *text = fp4_text("%s = %s;", option->name, option->initial);
        config_t config;
        config_init(&config);
        config_read_string(&config, text);
        read_option(reader, config_lookup(&config, option->name), option, settings);
        config_destroy(&config);
        free(text);
    }
}

static const char *scope_in_words(const fp4_option *option)
{
    if (option->scopes & FP4_IN_JOB) return "at the top of the job";
    if (option->scopes & FP4_IN_LAYER) return "in a layer";
    if (option->scopes & FP4_IN_TIMING) return "in `timing`";
    if (option->scopes & FP4_IN_ACCEPT) return "in `accept`";
    if (option->scopes & FP4_IN_ESTIMATE) return "in `estimate`";
    return option->scopes & FP4_IN_ROWS ? "in `rows`" : "in a recipe";
}

static void diagnose_unknown(const fp4_setting_reader *reader, const config_setting_t *setting,
                             fp4_scope scope)
{
    const char *name = config_setting_name(setting);
    const fp4_option *elsewhere = fp4_option_find(name, ~0U);
    fp4_nearest nearest = {.wanted = name};
    for (const fp4_option *option = fp4_options; option->name; option++)
        if (option->scopes & scope) fp4_nearest_offer(&nearest, option->name);
    if (elsewhere)
        fp4_diagnose(reader->diagnostics, setting, "`%s` does not belong here; put it %s", name,
                     scope_in_words(elsewhere));
    else
        fp4_diagnose(reader->diagnostics, setting, "unknown setting `%s`; the nearest is `%s`",
                     name, nearest.best);
}

bool fp4_settings_read(const fp4_setting_reader *reader, const config_setting_t *group,
                       fp4_scope scope, fp4_settings *settings)
{
    long harmless = reader->diagnostics->reported;
    for (int i = 0; i < config_setting_length(group); i++) {
        const config_setting_t *setting = config_setting_get_elem(group, i);
        const fp4_option *option = fp4_option_find(config_setting_name(setting), scope);
        if (option)
            read_option(reader, setting, option, settings);
        else
            diagnose_unknown(reader, setting, scope);
        harmless += !option;
    }
    for (const fp4_option *option = fp4_options; option->name; option++)
        if (option->required && (option->scopes & scope) &&
            !config_setting_get_member(group, option->name))
            fp4_diagnose(reader->diagnostics, group, "`%s` is missing; add it %s", option->name,
                         scope_in_words(option));
    return reader->diagnostics->reported == harmless;
}

const config_setting_t *fp4_setting_or_layer(const fp4_settings *layer, const char *name)
{
    const config_setting_t *member = config_setting_get_member(layer->source, name);
    return member ? member : layer->source;
}
