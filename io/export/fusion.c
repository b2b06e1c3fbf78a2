#include "io/export/fusion.h"

#include <ctype.h>

#include "io/export/steps.h"

int fp4_experts_prefix_length(const char *name)
{
    const char *at = strstr(name, "experts.");
    if (!at || (at > name && at[-1] != '.')) return 0;
    at += strlen("experts.");
    return isdigit((unsigned char)*at) ? (int)(at - name) : 0;
}

char *fp4_fused_name(const char *module)
{
    const fp4_linear_naming *fusion = fp4_fusion_of(module);
    const char *dot = strrchr(module, '.');
    return fusion ? fp4_text("%.*s%s", dot ? (int)(dot + 1 - module) : 0, module, fusion->fused)
                  : NULL;
}

/* What a server makes one module of, together with this tensor: all experts of a layer, or q, k and
 * v, or the like. The caller frees the name, which is NULL if the tensor stays on its own. */
static char *unit_of(const fp4_export *plan, const fp4_safetensor *tensor)
{
    fp4_stack stack;
    if (fp4_stack_of(plan->checkpoint, tensor->name, &stack)) return stack.experts;
    if (!fp4_ends_with(tensor->name, ".weight") || tensor->dims.rank != 2) return NULL;
    const int experts = fp4_experts_prefix_length(tensor->name);
    if (experts) return fp4_text("%.*s", experts, tensor->name);
    char *module = fp4_text("%.*s", (int)(strlen(tensor->name) - strlen(".weight")), tensor->name);
    char *fused = plan->separate ? NULL : fp4_fused_name(module);
    free(module);
    return fused;
}

/* For each entry, the index of the first that is in its unit. */
static int *find_leaders(fp4_export *plan)
{
    const int count = plan->checkpoint->count;
    int *leaders = fp4_arena_array(&plan->arena, count, sizeof *leaders);
    int *of_unit = fp4_calloc(count, sizeof *of_unit);
    json_t *units = json_object();
    for (int i = 0; i < count; i++) {
        char *unit = unit_of(plan, plan->checkpoint->entries[i].tensor);
        if (unit && !json_object_get(units, unit)) of_unit[fp4_number_of(units, unit)] = i;
        leaders[i] = unit ? of_unit[fp4_number_of(units, unit)] : i;
        free(unit);
    }
    json_decref(units);
    free(of_unit);
    return leaders;
}

static const fp4_export_layer *packing_layer(const fp4_export *plan, int entry)
{
    const fp4_export_layer *layer = plan->fates[entry].layer;
    return layer && !layer->spared ? layer : NULL;
}

/* Spares the layer of one of two fused entries if the other stays in bf16. Returns whether it did.
 */
static bool spare_with(fp4_export *plan, int entry, int other, fp4_error *why)
{
    const fp4_export_layer *layer = packing_layer(plan, entry);
    if (!layer || packing_layer(plan, other)) return false;
    plan->layers[layer - plan->layers].spared = true;
    fp4_error_set(why, "%s stays unquantized, as does %s, with which a server fuses it",
                  layer->row->layer, plan->checkpoint->entries[other].tensor->name);
    FP4_NOTE(plan, "%s", why->text);
    return true;
}

static fp4_status check_alike(const fp4_export_layer *a, const fp4_export_layer *b, fp4_error *err)
{
    if (!a || (a->scheme.recipe == b->scheme.recipe &&
               strcmp(fp4_scheme_name(&a->scheme).text, fp4_scheme_name(&b->scheme).text) == 0))
        return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "a server fuses layers %s and %s, but one is %s by %s and the other %s by %s; "
                    "give both one recipe",
                    a->row->layer, b->row->layer, fp4_scheme_name(&a->scheme).text,
                    a->scheme.recipe->name, fp4_scheme_name(&b->scheme).text,
                    b->scheme.recipe->name);
}

fp4_status fp4_export_unite_fates(fp4_export *plan, fp4_error *err)
{
    const int count = plan->checkpoint->count, *leaders = find_leaders(plan);
    /* A layer may have weights in several units, so sparing it can call for sparing more. */
    for (bool changed = true; changed;) {
        changed = false;
        for (int i = 0; i < count; i++)
            if (spare_with(plan, i, leaders[i], err) || spare_with(plan, leaders[i], i, err))
                changed = true;
    }
    bool any = false;
    for (int i = 0; i < count; i++) {
        plan->fates[i].layer = packing_layer(plan, i);
        any |= plan->fates[i].layer != NULL;
        if (check_alike(packing_layer(plan, leaders[i]), plan->fates[i].layer, err))
            return FP4_ERR_INPUT;
    }
    if (any) return FP4_OK;
    const fp4_error last = *err;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "no layer is left: %s; quantize all that is fused, or for transformers alone "
                    "add --separate",
                    last.text);
}
