#include "runner/plan/layer.h"

#include <inttypes.h>

#include "runner/plan/rows.h"
#include "runner/plan/tensors.h"

typedef struct {
    fp4_agenda *agenda;
    fp4_layer *layer;
    fp4_rows rows;
    const char *counted_by; /* the setting that first said how many groups there are */
} planner;

#define COMPLAIN(p, ...) fp4_layer_complain((p)->agenda, (p)->layer->settings, __VA_ARGS__)

typedef struct {
    char text[400];
} description;

static int tensor_index(const fp4_argument *argument, int g)
{
    return argument->per_group ? g : 0;
}

static const fp4_dims *dims_of(const fp4_argument *argument, int g)
{
    return &argument->tensors[tensor_index(argument, g)].dims;
}

/* "weight w:/experts is [8, 64, 32]" */
static description describe(const fp4_argument *argument, int g)
{
    description out;
    snprintf(out.text, sizeof out.text, "%s %.200s is %s", argument->role,
             argument->references[tensor_index(argument, g)],
             fp4_dims_format(dims_of(argument, g)).text);
    return out;
}

static bool count_groups(planner *p, const char *setting, int64_t count)
{
    if (!p->counted_by) {
        p->counted_by = setting;
        p->layer->group_count = (int)count;
    }
    if (count == p->layer->group_count) return true;
    return COMPLAIN(p, setting, "`%s` has %" PRId64 " groups, but `%s` has %d; make them agree",
                    setting, count, p->counted_by, p->layer->group_count);
}

static bool check_weights(planner *p, fp4_argument *side)
{
    const fp4_dims *first = dims_of(side, 0);
    if (!side->per_group && first->rank == 3) {
        if (first->size[0] < 1 || first->size[0] > FP4_MAX_GROUPS)
            return COMPLAIN(p, side->role, "%s; a layer takes 1 to %d groups",
                            describe(side, 0).text, FP4_MAX_GROUPS);
        side->stacked = (int)first->size[0];
        return count_groups(p, side->role, side->stacked);
    }
    for (int g = 0; g < side->count; g++)
        if (dims_of(side, g)->rank != 2)
            return COMPLAIN(p, side->role, "%s; store it as [N, K]%s", describe(side, g).text,
                            side->per_group ? "" : " or [G, N, K]");
    return true;
}

/* Finds the arguments whose names have {g}, or the others. */
static bool find_arguments(planner *p, bool per_group)
{
    fp4_layer *layer = p->layer;
    const fp4_settings *settings = layer->settings;
    const char *roles[] = {"input", layer->sides == 2 ? "gate" : "weight", "up"};
    const char *templates[] = {settings->input,
                               layer->sides == 2 ? settings->gate : settings->weight, settings->up};
    bool found = true;
    for (int i = 0; i < FP4_COUNT(roles) && templates[i]; i++) {
        if (fp4_template_has_g(templates[i]) != per_group) continue;
        if (per_group && !p->counted_by)
            return COMPLAIN(p, roles[i],
                            "%s has {g}, but nothing says how many groups there are; set `groups`",
                            roles[i]);
        fp4_argument *argument = &layer->arguments[i];
        *argument = (fp4_argument){
            .role = roles[i], .per_group = per_group, .count = per_group ? layer->group_count : 1};
        found &= fp4_find_argument(p->agenda, settings, templates[i], argument) &&
                 (i == 0 || check_weights(p, argument));
    }
    return found;
}

static bool check_grouping(planner *p)
{
    fp4_layer *layer = p->layer;
    layer->grouped = p->counted_by || layer->settings->op == FP4_GROUPED_GEMM;
    if (!p->counted_by) layer->group_count = 1;
    for (int i = 1; layer->grouped && i <= layer->sides; i++) {
        const fp4_argument *side = &layer->arguments[i];
        if (!side->per_group && !side->stacked)
            return COMPLAIN(
                p, side->role,
                "%s, but the layer is grouped; give [G, N, K] weights, or one tensor for each {g}",
                describe(side, 0).text);
    }
    if (p->rows.count && layer->arguments[0].per_group)
        return COMPLAIN(p, "rows", "`rows` and {g} in `input` both make groups; keep one");
    return true;
}

static int64_t weight_rows(const fp4_argument *side, int g)
{
    return dims_of(side, g)->size[side->stacked ? 1 : 0];
}

/* Sets a group's N and K. */
static bool size_group(planner *p, int g)
{
    const fp4_argument *input = &p->layer->arguments[0], *first = input + 1;
    const fp4_argument *last = &p->layer->arguments[p->layer->sides];
    fp4_group *group = &p->layer->groups[g];
    group->n = weight_rows(first, g);
    group->k = fp4_dims_columns(dims_of(first, g));
    if (weight_rows(last, g) != group->n || fp4_dims_columns(dims_of(last, g)) != group->k)
        return COMPLAIN(p, last->role, "%s, but %s; they need the same shape",
                        describe(last, g).text, describe(first, g).text);
    if (fp4_dims_columns(dims_of(input, g)) != group->k)
        return COMPLAIN(p, first->role, "%s, but %s; both need K as their last size",
                        describe(first, g).text, describe(input, g).text);
    if (!input->per_group && group->n != p->layer->groups[0].n)
        return COMPLAIN(p, first->role, "%s, but %s; groups that share an input need the same N",
                        describe(first, g).text, describe(first, 0).text);
    return true;
}

static bool share_by_rows(planner *p)
{
    const fp4_settings *settings = p->layer->settings;
    const fp4_argument *input = &p->layer->arguments[0];
    const int64_t total = fp4_dims_rows(dims_of(input, 0));
    if (!p->rows.counts) {
        int64_t *drawn = fp4_arena_array(&p->agenda->job.arena, p->rows.count, sizeof *drawn);
        fp4_rows_draw(fp4_layer_key(settings, "rows"), settings->rows.skew, total, p->rows.count,
                      drawn);
        p->rows.counts = drawn;
    }
    int64_t sum = 0;
    for (int g = 0; g < p->rows.count; g++) sum += p->layer->groups[g].m = p->rows.counts[g];
    if (sum == total) return true;
    return COMPLAIN(p, "rows",
                    "rows add up to %" PRId64 ", but %s; they must cover its %" PRId64 " rows", sum,
                    describe(input, 0).text, total);
}

/* Sets every group's M. */
static bool share_rows(planner *p)
{
    fp4_layer *layer = p->layer;
    const fp4_argument *input = &layer->arguments[0];
    const fp4_dims *dims = dims_of(input, 0);
    if (p->rows.count) return share_by_rows(p);
    const bool batch = layer->grouped && !input->per_group;
    if (batch && (dims->rank != 3 || dims->size[0] != layer->group_count))
        return COMPLAIN(p, "input", "%s, for %d groups; give `rows`, or a batch of [%d, M, K]",
                        describe(input, 0).text, layer->group_count, layer->group_count);
    for (int g = 0; g < layer->group_count; g++)
        layer->groups[g].m = batch ? dims->size[1] : fp4_dims_rows(dims_of(input, g));
    return true;
}

static bool place_groups(planner *p)
{
    const bool per_group = p->layer->arguments[0].per_group;
    int64_t row = 0, output = 0;
    for (int g = 0; g < p->layer->group_count; g++) {
        fp4_group *group = &p->layer->groups[g];
        if (group->n > 0 && group->m > (FP4_MAX_ELEMENTS - output) / group->n)
            return COMPLAIN(p, "input", "the output has more than 2^44 elements; split the layer");
        group->input = per_group ? g : 0;
        group->first_row = per_group ? 0 : row;
        group->output = output;
        row += group->m;
        output += group->m * group->n;
    }
    return true;
}

bool fp4_layer_plan(fp4_agenda *agenda, const fp4_settings *settings, fp4_layer *layer)
{
    *layer = (fp4_layer){.settings = settings, .sides = settings->op == FP4_DUAL_GEMM ? 2 : 1};
    planner p = {.agenda = agenda, .layer = layer};
    if (settings->groups) count_groups(&p, "groups", settings->groups);
    bool fine = fp4_rows_read(agenda, settings, &p.rows);
    if (p.rows.count) fine &= count_groups(&p, "rows", p.rows.count);
    fine &= find_arguments(&p, false);
    if (fine || p.counted_by) fine &= find_arguments(&p, true);
    if (!fine || !check_grouping(&p)) return false;

    layer->groups = fp4_arena_array(&agenda->job.arena, layer->group_count, sizeof *layer->groups);
    for (int g = 0; g < layer->group_count; g++)
        if (!size_group(&p, g)) return false;
    return share_rows(&p) && place_groups(&p);
}

fp4_dims fp4_layer_output_dims(const fp4_layer *layer, int index)
{
    return fp4_dims_with_columns(layer->arguments[0].tensors[index].dims, layer->groups[index].n);
}
