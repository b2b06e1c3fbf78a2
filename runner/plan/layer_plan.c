#include "runner/plan/plan.h"

#include <inttypes.h>

#include "runner/plan/planner.h"

static fp4_dims dims_of(const fp4_argument *argument, int g)
{
    return fp4_argument_dims(argument, argument->per_group ? g : 0);
}

static bool check_grouping(fp4_planner *p)
{
    fp4_layer_plan *layer = p->layer;
    const fp4_settings *settings = layer->settings;
    const bool own_inputs = layer->arguments[FP4_INPUT].per_group;
    layer->grouped = p->counted_by || settings->op == FP4_GROUPED_GEMM || settings->topk_ids;
    if (!p->counted_by) layer->group_count = 1;
    for (const fp4_argument *side = &layer->arguments[FP4_GATE];
         side <= &layer->arguments[FP4_DOWN]; side++)
        if (layer->grouped && side->count && !side->per_group && !side->stacked)
            return FP4_DIAGNOSE(
                p, side->setting,
                "%s, but the layer is grouped; give [G, N, K] weights, or one tensor for each {g}",
                fp4_describe_argument(side, 0).text);
    if ((p->rows.count > 0) + own_inputs + (settings->topk_ids != NULL) > 1)
        return FP4_DIAGNOSE(p, p->rows.count ? "rows" : "topk_ids",
                            "`rows`, `topk_ids` and {g} in `input` each make groups; keep one");
    if (layer->arguments[FP4_CALIBRATION].per_group && !own_inputs)
        return FP4_DIAGNOSE(
            p, "calibration",
            "`calibration` has {g}, but the groups share one input and its scale; give one tensor");
    return true;
}

static fp4_group matrix_shape(const fp4_argument *side, int g)
{
    const fp4_dims dims = dims_of(side, g);
    return (fp4_group){.n = dims.size[dims.rank - 2], .k = fp4_dims_columns(&dims)};
}

static bool disagree(fp4_planner *p, const fp4_argument *a, int g, const fp4_argument *b, int other,
                     const char *rule)
{
    return FP4_DIAGNOSE(p, a->setting, "%s, but %s; %s", fp4_describe_argument(a, g).text,
                        fp4_describe_argument(b, other).text, rule);
}

/* Sets a group's N and K in each of the layer's GEMMs. */
static bool size_group(fp4_planner *p, int g)
{
    const fp4_layer_plan *layer = p->layer;
    const fp4_argument *input = &layer->arguments[FP4_INPUT], *gate = &layer->arguments[FP4_GATE];
    const fp4_argument *up = &layer->arguments[FP4_UP], *down = &layer->arguments[FP4_DOWN];
    const fp4_group first = matrix_shape(gate, g);
    if (up->count && (matrix_shape(up, g).n != first.n || matrix_shape(up, g).k != first.k))
        return disagree(p, up, g, gate, g, "they need the same shape");
    const fp4_argument *inputs[] = {input, &layer->arguments[FP4_CALIBRATION]};
    for (int i = 0; i < 2 && inputs[i]->count; i++) {
        const fp4_dims dims = dims_of(inputs[i], g);
        if (fp4_dims_columns(&dims) != first.k)
            return disagree(
                p, gate, g, inputs[i], g,
                "they need the same K; weights are [N, K], or [K, N] with `transposed`");
    }
    if (down->count && matrix_shape(down, g).k != first.n)
        return disagree(p, down, g, gate, g, "down's K must be the gate's N");
    for (int s = 0; s < layer->gemm_count; s++) {
        const fp4_argument *side = s ? down : gate;
        layer->gemms[s].groups[g] = matrix_shape(side, g);
        if (!input->per_group && layer->gemms[s].groups[g].n != layer->gemms[s].groups[0].n)
            return disagree(p, side, g, side, 0, "groups that share an input need the same N");
    }
    return true;
}

static bool share_by_rows(fp4_planner *p)
{
    const fp4_settings *settings = p->layer->settings;
    const fp4_argument *input = &p->layer->arguments[FP4_INPUT];
    const int64_t total = fp4_dims_rows(&input->tensors->dims);
    if (!p->rows.counts) {
        int64_t *drawn = fp4_arena_array(&p->plan->job.arena, p->rows.count, sizeof *drawn);
        fp4_draw_group_sizes(fp4_layer_key(settings, "rows"), settings->rows.skew, total,
                             p->rows.count, drawn);
        p->rows.counts = drawn;
    }
    int64_t sum = 0;
    for (int g = 0; g < p->rows.count; g++)
        sum += p->layer->gemms[0].groups[g].m = p->rows.counts[g];
    if (sum == total) return true;
    return FP4_DIAGNOSE(p, "rows",
                        "rows add up to %" PRId64 ", but %s; they must cover its %" PRId64 " rows",
                        sum, fp4_describe_argument(input, 0).text, total);
}

/* Sets every group's M in the first GEMM. */
static bool share_rows(fp4_planner *p)
{
    fp4_layer_plan *layer = p->layer;
    const fp4_argument *input = &layer->arguments[FP4_INPUT];
    const fp4_dims *dims = &input->tensors->dims;
    if (p->rows.count) return share_by_rows(p);
    if (layer->settings->topk_ids) return fp4_plan_routing(p);
    const bool batch = layer->grouped && !input->per_group;
    if (batch && (dims->rank != 3 || dims->size[0] != layer->group_count))
        return FP4_DIAGNOSE(
            p, "input", "%s, for %d groups; give `rows`, or a batch of [%d, M, K], or `topk_ids`",
            fp4_describe_argument(input, 0).text, layer->group_count, layer->group_count);
    for (int g = 0; g < layer->group_count; g++)
        layer->gemms[0].groups[g].m =
            batch ? dims->size[1] : fp4_dims_rows(&input->tensors[g].dims);
    return true;
}

static bool place_groups(fp4_planner *p, fp4_group *groups)
{
    const bool per_group = p->layer->arguments[FP4_INPUT].per_group;
    int64_t row = 0, output = 0;
    for (int g = 0; g < p->layer->group_count; g++) {
        fp4_group *group = &groups[g];
        group->m = p->layer->gemms[0].groups[g].m;
        if (group->n > 0 &&
            fp4_max(group->m, p->layer->routing.tokens) > (FP4_MAX_ELEMENTS - output) / group->n)
            return FP4_DIAGNOSE(p, "input",
                                "the output has more than 2^44 elements; split the layer");
        group->input = per_group ? g : 0;
        group->first_row = per_group ? 0 : row;
        group->output = output;
        row += group->m;
        output += group->m * group->n;
    }
    return true;
}

bool fp4_plan_layer(fp4_job_plan *plan, const fp4_settings *settings, fp4_layer_plan *layer)
{
    const bool dual = settings->op == FP4_DUAL_GEMM || settings->op == FP4_MLP;
    *layer = (fp4_layer_plan){
        .settings = settings,
        .gemm_count = settings->op == FP4_MLP ? 2 : 1,
        .gemms = {{.sides = dual ? 2 : 1, .weights = FP4_GATE, .biases = FP4_GATE_BIAS},
                  {.sides = 1, .weights = FP4_DOWN, .biases = FP4_DOWN_BIAS}}};
    fp4_planner p = {.plan = plan, .layer = layer};
    if (settings->groups) fp4_count_groups(&p, "groups", settings->groups);
    bool fine = fp4_read_group_sizes(plan, settings, &p.rows);
    if (p.rows.count) fine &= fp4_count_groups(&p, "rows", p.rows.count);
    if (!fp4_find_arguments(&p) || !fine || !check_grouping(&p)) return false;

    if (settings->distribute == FP4_EXPERTS && settings->topk_ids)
        layer->ranks = (int)fp4_max(settings->estimate.ranks, 1);
    for (int s = 0; s < layer->gemm_count; s++)
        layer->gemms[s].groups =
            fp4_arena_array(&plan->job.arena, layer->group_count, sizeof(fp4_group));
    for (int g = 0; fine && g < layer->group_count; g++) fine = size_group(&p, g);
    fine = fine && fp4_check_biases(&p) && fp4_take_input_scales(&p) && share_rows(&p);
    for (int s = 0; fine && s < layer->gemm_count; s++)
        fine = place_groups(&p, layer->gemms[s].groups);
    return fine;
}

fp4_dims fp4_layer_output_dims(const fp4_layer_plan *layer, int index)
{
    return fp4_dims_with_columns(layer->arguments[FP4_INPUT].tensors[index].dims,
                                 fp4_last_gemm(layer)->groups[index].n);
}

int64_t fp4_layer_output_count(const fp4_layer_plan *layer)
{
    const fp4_group *last = &fp4_last_gemm(layer)->groups[layer->group_count - 1];
    return layer->settings->topk_ids ? layer->routing.tokens * last->n
                                     : last->output + last->m * last->n;
}

bool fp4_runs_prequantized(const fp4_layer_plan *layer, int gemm, const fp4_named_recipe *recipe)
{
    const fp4_stored wanted =
        recipe->weights->format == FP4_NVFP4 ? FP4_STORED_NVFP4 : FP4_STORED_MXFP4;
    return fp4_recipe_is_fp4(recipe->weights) && !recipe->hadamard &&
           fp4_gemm_stored_type(layer, gemm) == wanted;
}

fp4_stored fp4_gemm_stored_type(const fp4_layer_plan *layer, int gemm)
{
    const fp4_argument *sides = &layer->arguments[layer->gemms[gemm].weights];
    for (const fp4_argument *side = sides; side < sides + layer->gemms[gemm].sides; side++)
        for (int t = 0; t < side->count; t++)
            if (side->tensors[t].stored != sides->tensors->stored) return FP4_STORED_BF16;
    return sides->tensors->stored;
}
