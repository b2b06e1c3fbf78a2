#include "runner/plan/planner.h"

#include <stdarg.h>

#include "io/nearest.h"
#include "quant/random.h"

bool fp4_layer_complain(fp4_agenda *agenda, const fp4_settings *layer, const char *setting,
                        const char *format, ...)
{
    fp4_error cause;
    va_list args;
    va_start(args, format);
    vsnprintf(cause.text, sizeof cause.text, format, args);
    va_end(args);
    return fp4_complain(&agenda->job.complaints, fp4_place_of(layer, setting), "layer %s: %s",
                        layer->name, cause.text);
}

/* NULL for a file that could not be opened too, of which there is a complaint already. */
static fp4_source *find_source(fp4_agenda *agenda, const config_setting_t *place, const char *alias)
{
    fp4_job *job = &agenda->job;
    fp4_nearest nearest = {.wanted = alias};
    if (strcmp(alias, "random") == 0) return fp4_random_source();
    for (int i = 0; i < job->input_count; i++) {
        if (strcmp(alias, job->inputs[i].alias) == 0) return agenda->sources[i];
        fp4_nearest_offer(&nearest, job->inputs[i].alias);
    }
    fp4_nearest_offer(&nearest, "random");
    fp4_complain(&job->complaints, place, "%s: alias `%s` is not in `inputs`; the nearest is `%s`",
                 fp4_setting_name(place), alias, nearest.best);
    return NULL;
}

bool fp4_find_tensor(fp4_agenda *agenda, const fp4_settings *layer, const char *role,
                     const char *reference, bool integers, fp4_tensor *tensor)
{
    const char *colon = strchr(reference, ':');
    if (!colon)
        return fp4_layer_complain(
            agenda, layer, role,
            "%s: \"%s\" names no file; write alias:name, with an alias from `inputs`", role,
            reference);
    char *alias = fp4_text("%.*s", (int)(colon - reference), reference);
    fp4_source *source = find_source(agenda, fp4_place_of(layer, role), alias);
    free(alias);
    if (!source) return false;
    fp4_error err;
    const fp4_status status = fp4_tensor_find(source, colon + 1, integers, tensor, &err);
    fp4_keep(&agenda->job.arena, tensor->name);
    return !status || fp4_layer_complain(agenda, layer, role, "%s: %s", role, err.text);
}

uint64_t fp4_layer_key(const fp4_settings *layer, const char *role)
{
    return fp4_random_key(fp4_random_key((uint64_t)layer->seed, layer->name), role);
}

bool fp4_find_argument(fp4_agenda *agenda, const fp4_settings *layer, const char *template,
                       fp4_argument *argument)
{
    fp4_arena *arena = &agenda->job.arena;
    argument->tensors = fp4_arena_array(arena, argument->count, sizeof *argument->tensors);
    argument->references = fp4_arena_array(arena, argument->count, sizeof *argument->references);
    for (int g = 0; g < argument->count; g++) {
        fp4_tensor *tensor = &argument->tensors[g];
        argument->references[g] = fp4_keep(arena, fp4_template_fill_g(template, g));
        if (!fp4_find_tensor(agenda, layer, argument->setting, argument->references[g], false,
                             tensor))
            return false;
        tensor->key = fp4_random_bits(fp4_layer_key(layer, argument->setting), g);
    }
    return true;
}
