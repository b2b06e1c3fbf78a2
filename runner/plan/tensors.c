#include "runner/plan/planner.h"

#include <stdarg.h>

#include "io/nearest.h"
#include "quant/random.h"

bool fp4_diagnose_layer(fp4_job_plan *plan, const fp4_settings *layer, const char *setting,
                        const char *format, ...)
{
    fp4_error cause;
    va_list args;
    va_start(args, format);
    vsnprintf(cause.text, sizeof cause.text, format, args);
    va_end(args);
    return fp4_diagnose(&plan->job.diagnostics, fp4_setting_or_layer(layer, setting),
                        "layer %s: %s", layer->name, cause.text);
}

/* Also returns NULL for a file that could not be opened, which already has a diagnostic. */
static fp4_source *find_source(fp4_job_plan *plan, const config_setting_t *location,
                               const char *alias)
{
    fp4_job *job = &plan->job;
    fp4_nearest nearest = {.wanted = alias};
    if (strcmp(alias, "random") == 0) return fp4_random_source();
    for (int i = 0; i < job->input_count; i++) {
        if (strcmp(alias, job->inputs[i].alias) == 0) return plan->sources[i];
        fp4_nearest_offer(&nearest, job->inputs[i].alias);
    }
    fp4_nearest_offer(&nearest, "random");
    fp4_diagnose(&job->diagnostics, location,
                 "%s: alias `%s` is not in `inputs`; the nearest is `%s`",
                 fp4_setting_name(location), alias, nearest.best);
    return NULL;
}

bool fp4_find_tensor(fp4_job_plan *plan, const fp4_settings *layer, const char *role,
                     const char *reference, bool integers, fp4_tensor *tensor)
{
    const char *colon = strchr(reference, ':');
    if (!colon)
        return fp4_diagnose_layer(
            plan, layer, role,
            "%s: \"%s\" names no file; write alias:name, with an alias from `inputs`", role,
            reference);
    char *alias = fp4_text("%.*s", (int)(colon - reference), reference);
    fp4_source *source = find_source(plan, fp4_setting_or_layer(layer, role), alias);
    free(alias);
    if (!source) return false;
    fp4_error err;
    const fp4_status status = fp4_tensor_find(source, colon + 1, integers, tensor, &err);
    fp4_arena_keep(&plan->job.arena, tensor->name);
    return !status || fp4_diagnose_layer(plan, layer, role, "%s: %s", role, err.text);
}

uint64_t fp4_layer_key(const fp4_settings *layer, const char *role)
{
    return fp4_random_key(fp4_random_key((uint64_t)layer->seed, layer->name), role);
}

bool fp4_find_argument(fp4_job_plan *plan, const fp4_settings *layer, const char *template,
                       fp4_argument *argument)
{
    fp4_arena *arena = &plan->job.arena;
    argument->tensors = fp4_arena_array(arena, argument->count, sizeof *argument->tensors);
    argument->references = fp4_arena_array(arena, argument->count, sizeof *argument->references);
    for (int g = 0; g < argument->count; g++) {
        fp4_tensor *tensor = &argument->tensors[g];
        argument->references[g] = fp4_arena_keep(arena, fp4_template_fill_g(template, g));
        if (!fp4_find_tensor(plan, layer, argument->setting, argument->references[g], false,
                             tensor))
            return false;
        const bool drawn = tensor->source == fp4_random_source();
        tensor->key = fp4_random_bits(drawn ? fp4_layer_key(layer, argument->setting)
                                            : fp4_random_key(0, argument->setting),
                                      g);
    }
    return true;
}
