/* The tensors that a layer names, and the forms that each may have. */
#include <inttypes.h>

#include "io/tensor_hash.h"
#include "runner/plan/plan.h"
#include "runner/plan/planner.h"

fp4_description fp4_describe_argument(const fp4_argument *argument, int g)
{
    const int t = argument->per_group ? g : 0;
    fp4_description out;
    snprintf(out.text, sizeof out.text, "%s %.200s is %s%s", argument->setting,
             argument->references[t], fp4_dims_format(&argument->tensors[t].dims).text,
             argument->transposed ? ", transposed" : "");
    return out;
}

bool fp4_count_groups(fp4_planner *p, const char *setting, int64_t count)
{
    if (!p->counted_by) {
        p->counted_by = setting;
        p->layer->group_count = (int)count;
    }
    if (count == p->layer->group_count) return true;
    return FP4_DIAGNOSE(p, setting, "`%s` has %" PRId64 " groups, but `%s` has %d; make them agree",
                        setting, count, p->counted_by, p->layer->group_count);
}

static bool check_matrix(fp4_planner *p, const fp4_argument *side, int t)
{
    const fp4_tensor *tensor = &side->tensors[t];
    const int rank = tensor->dims.rank;
    if (rank != 2 && (rank != 3 || side->per_group))
        return FP4_DIAGNOSE(p, side->setting, "%s; store it as [N, K]%s",
                            fp4_describe_argument(side, t).text,
                            side->per_group ? "" : " or [G, N, K]");
    if (side->transposed && fp4_stored_size(tensor->stored) == 0)
        return FP4_DIAGNOSE(p, "transposed",
                            "%s is stored quantized, as [N, K]; remove `transposed`",
                            side->references[t]);
    if (side->fused && tensor->dims.size[rank - 2 + side->transposed] % 2)
        return FP4_DIAGNOSE(p, side->setting, "%s; gate and up together need an even N",
                            fp4_describe_argument(side, t).text);
    return true;
}

static bool check_weights(fp4_planner *p, fp4_argument *side)
{
    for (int t = 0; t < side->count; t++)
        if (!check_matrix(p, side, t)) return false;
    const fp4_dims *first = &side->tensors[0].dims;
    if (first->rank == 2) return true;
    if (first->size[0] < 1 || first->size[0] > FP4_MAX_GROUPS)
        return FP4_DIAGNOSE(p, side->setting, "%s; a layer takes 1 to %d groups",
                            fp4_describe_argument(side, 0).text, FP4_MAX_GROUPS);
    side->stacked = (int)first->size[0];
    return fp4_count_groups(p, side->setting, side->stacked);
}

/* The settings that can supply each role: its usual one, its name in a plain GEMM, and the fused
 * tensor that holds it. */
static const struct {
    const char *own, *plain, *fused;
} settings_for[FP4_ROLE_COUNT] = {
    [FP4_INPUT] = {"input"},
    [FP4_GATE] = {"gate", "weight", "gate_up"},
    [FP4_UP] = {"up", NULL, "gate_up"},
    [FP4_DOWN] = {"down"},
    [FP4_CALIBRATION] = {"calibration"},
    [FP4_GATE_BIAS] = {"gate_bias", "bias", "gate_up_bias"},
    [FP4_UP_BIAS] = {"up_bias", NULL, "gate_up_bias"},
    [FP4_DOWN_BIAS] = {"down_bias"},
    [FP4_TOPK_WEIGHTS] = {"topk_weights"},
};

static const char *template_of(const fp4_settings *settings, const char *name)
{
    const fp4_option *option = name ? fp4_option_find(name, FP4_IN_LAYER) : NULL;
    return option ? *(const char *const *)((const char *)settings + option->offset) : NULL;
}

/* Finds the tensors of one role. It does nothing unless the layer has that role and `per_group`
 * matches whether the name has {g}, since names with {g} must wait until the groups are counted. */
static bool find_role(fp4_planner *p, fp4_role role, bool per_group)
{
    const fp4_settings *settings = p->layer->settings;
    const bool fused = template_of(settings, settings_for[role].fused),
               plain = template_of(settings, settings_for[role].plain);
    const char *name = plain ? settings_for[role].plain : settings_for[role].own;
    const char *setting = fused ? settings_for[role].fused : name,
               *template = template_of(settings, setting);
    if (!template || fp4_template_has_g(template) != per_group) return true;
    fp4_argument *argument = &p->layer->arguments[role];
    if (fused && (role == FP4_UP || role == FP4_UP_BIAS)) {
        *argument = argument[-1];
        argument->role = name;
        argument->second = true;
        return true;
    }
    if (per_group && !p->counted_by)
        return FP4_DIAGNOSE(p, setting,
                            "%s has {g}, but nothing says how many groups there are; set `groups`",
                            setting);
    *argument = (fp4_argument){.role = name,
                               .setting = setting,
                               .per_group = per_group,
                               .fused = fused,
                               .count = per_group ? p->layer->group_count : 1,
                               .transposed = fp4_is_weights(role) && settings->transposed};
    if (!fp4_find_argument(p->plan, settings, template, argument)) return false;
    for (int t = 0; fp4_is_weights(role) && t < argument->count; t++)
        if (argument->tensors[t].source != fp4_random_source())
            argument->tensors[t].key = fp4_weight_key(setting, t);
    if (fp4_is_weights(role)) return check_weights(p, argument);
    for (int t = 0; t < argument->count; t++)
        if (fp4_stored_size(argument->tensors[t].stored) == 0)
            return FP4_DIAGNOSE(p, setting,
                                "%s is stored quantized, as only weights may be; give floats",
                                argument->references[t]);
    return true;
}

bool fp4_find_arguments(fp4_planner *p)
{
    bool found = true;
    for (fp4_role role = 0; role < FP4_ROLE_COUNT; role++) found &= find_role(p, role, false);
    if (!found && !p->counted_by) return false;
    for (fp4_role role = 0; role < FP4_ROLE_COUNT; role++) found &= find_role(p, role, true);
    return found;
}

static bool check_bias(fp4_planner *p, const fp4_argument *bias, const fp4_group *groups)
{
    const bool stacked = p->layer->grouped && !bias->per_group;
    for (int g = 0; bias->count && g < p->layer->group_count; g++) {
        const fp4_dims *dims = &bias->tensors[bias->per_group ? g : 0].dims;
        const int64_t n = groups[g].n * (bias->fused ? 2 : 1);
        const fp4_dims wanted =
            stacked ? (fp4_dims){2, {p->layer->group_count, n}} : (fp4_dims){1, {n}};
        if (dims->rank != wanted.rank || dims->size[0] != wanted.size[0] ||
            fp4_dims_columns(dims) != n)
            return FP4_DIAGNOSE(p, bias->setting, "%s; the weights need %s",
                                fp4_describe_argument(bias, g).text, fp4_dims_format(&wanted).text);
    }
    return true;
}

bool fp4_check_biases(fp4_planner *p)
{
    const fp4_layer_plan *layer = p->layer;
    return check_bias(p, &layer->arguments[FP4_GATE_BIAS], layer->gemms[0].groups) &&
           check_bias(p, &layer->arguments[FP4_UP_BIAS], layer->gemms[0].groups) &&
           check_bias(p, &layer->arguments[FP4_DOWN_BIAS], layer->gemms[1].groups);
}

fp4_dims fp4_argument_dims(const fp4_argument *argument, int tensor)
{
    fp4_dims dims = argument->tensors[tensor].dims;
    int64_t *last = &dims.size[dims.rank - 1];
    if (argument->transposed) {
        const int64_t n = last[0];
        last[0] = last[-1];
        last[-1] = n;
    }
    if (argument->fused) last[-1] /= 2;
    return dims;
}
