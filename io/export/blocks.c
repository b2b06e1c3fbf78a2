/* Holds the job's gated layers against the model's feed-forward blocks. A loader runs the model's,
 * so the figures of a layer that differs say nothing of the export. */
#include "io/export/steps.h"

/* How much of a weight's name is that of its block, or -1 if no convention has it in its role. */
static int block_length(const fp4_studied_weight *weight)
{
    static const char *const roles[FP4_PROJ_COUNT] = {"gate", "up", "gate_up", "down"};
    for (const fp4_ffn_naming *row = fp4_ffn_namings; row->stem; row++)
        for (int p = 0; p < FP4_PROJ_COUNT; p++) {
            const char *end = row->names->weights[p];
            if (!end || strcmp(weight->role, roles[p]) != 0 || !fp4_ends_with(weight->name, end))
                continue;
            const int length = (int)(strlen(weight->name) - strlen(end));
            if (length > 0 && weight->name[length - 1] == '.') return length;
        }
    return -1;
}

/* Each of these says how a layer differs from the model, or returns NULL. */
typedef const char *difference(fp4_export *plan, const fp4_export_layer *layer);

/* An unknown family may mean something else by the same names. */
static const char *other_roles(fp4_export *plan, const fp4_export_layer *layer)
{
    for (int i = 0; plan->family && i < layer->weight_count; i++) {
        const fp4_studied_weight *own = &layer->weights[i], *first = layer->weights;
        if (strcmp(own->role, "weight") == 0) continue;
        const int length = block_length(own);
        if (length < 0)
            return FP4_PLAN_TEXT(plan, "has %s as its `%s`, and the model does not", own->name,
                                 own->role);
        while (first->group != own->group) first++;
        if (strncmp(first->name, own->name, length) != 0)
            return FP4_PLAN_TEXT(plan, "has %s and %s, which are of different blocks", first->name,
                                 own->name);
    }
    return NULL;
}

static const char *other_activation(fp4_export *plan, const fp4_export_layer *layer)
{
    if (!layer->activation) return NULL;
    fp4_model_config model;
    fp4_error why;
    if (fp4_read_model_config(plan->checkpoint->config, &model, &why))
        return plan->family
                   ? FP4_PLAN_TEXT(plan, "has the activation %s, but in config.json %.*s",
                                   layer->activation, (int)strcspn(why.text, ";"), why.text)
                   : NULL;
    if (strcmp(layer->activation, model.activation) == 0) return NULL;
    return FP4_PLAN_TEXT(plan, "has the activation %s, and the model has %s", layer->activation,
                         model.activation);
}

static void warn_of(fp4_export *plan, difference *differs)
{
    const char *first = NULL;
    int count = 0;
    for (const fp4_export_layer *own = plan->layers; own < plan->layers + plan->layer_count;
         own++) {
        if (own->spared || !own->weight_count || !fp4_is_in_language_model(own->weights->name))
            continue;
        const char *how = differs(plan, own);
        if (how && count++ == 0) first = FP4_PLAN_TEXT(plan, "%s %s", own->row->layer, how);
    }
    if (first)
        FP4_NOTE(plan,
                 "warning: layer %s; a loader will not compute what was measured in %s, so start "
                 "from the job of `fp4run init`",
                 first, fp4_format_count(count, "such layer").text);
}

void fp4_export_compare_blocks(fp4_export *plan)
{
    warn_of(plan, other_roles);
    warn_of(plan, other_activation);
}
