/* Routing by `topk_ids`: each used slot becomes a row, and the rows are sorted by expert. */
#include <inttypes.h>

#include "runner/plan/planner.h"

enum { MAX_DRAWN_SLOTS = 1 << 26 };

/* Whether two tensors cover the same tokens. Either may have them flattened into one dimension. If
 * neither does, the leading sizes must match, so that [S, B] is not accepted for [B, S]. */
static bool same_tokens(const fp4_dims *a, const fp4_dims *b)
{
    if (a->rank <= 2 || b->rank <= 2) return fp4_dims_rows(a) == fp4_dims_rows(b);
    return a->rank == b->rank && memcmp(a->size, b->size, (a->rank - 1) * sizeof *a->size) == 0;
}

static bool check_shapes(fp4_planner *p, const fp4_tensor *ids)
{
    const fp4_argument *input = &p->layer->arguments[FP4_INPUT],
                       *weights = &p->layer->arguments[FP4_TOPK_WEIGHTS];
    const char *name = p->layer->settings->topk_ids;
    const int64_t tokens = fp4_dims_rows(&input->tensors->dims);
    if (ids->dims.rank < 2 || !same_tokens(&ids->dims, &input->tensors->dims))
        return FP4_DIAGNOSE(
            p, "topk_ids", "topk_ids %s is %s, but %s; store it as [%" PRId64 ", k]", name,
            fp4_dims_format(&ids->dims).text, fp4_describe_argument(input, 0).text, tokens);
    const fp4_dims *own = weights->count ? &weights->tensors->dims : &ids->dims;
    if (weights->per_group || !same_tokens(own, &ids->dims) ||
        fp4_dims_columns(own) != fp4_dims_columns(&ids->dims))
        return FP4_DIAGNOSE(p, "topk_weights", "%s, but topk_ids is %s; they need the same shape",
                            fp4_describe_argument(weights, 0).text,
                            fp4_dims_format(&ids->dims).text);
    return true;
}

static bool count_rows(fp4_planner *p, const fp4_tensor *tensor, const int64_t *ids)
{
    const int groups = p->layer->group_count;
    for (int64_t slot = 0; slot < fp4_dims_count(&tensor->dims); slot++) {
        if (ids[slot] < -1 || ids[slot] >= groups) {
            const fp4_dims index = fp4_dims_locate(&tensor->dims, slot);
            return FP4_DIAGNOSE(
                p, "topk_ids",
                "topk_ids %s has expert %" PRId64
                " at %s; the weights have experts 0 to %d, and -1 is an unused slot",
                p->layer->settings->topk_ids, ids[slot], fp4_dims_format(&index).text, groups - 1);
        }
        if (ids[slot] >= 0) p->layer->gemms[0].groups[ids[slot]].m++;
    }
    return true;
}

/* Sorts the used slots by expert, and replaces each slot's expert with its row in that order. */
static void sort_slots(fp4_planner *p, int64_t *slots)
{
    fp4_routing_plan *routing = &p->layer->routing;
    int64_t *next = fp4_calloc(p->layer->group_count, sizeof *next);
    for (int g = 0; g < p->layer->group_count; g++) {
        next[g] = routing->rows;
        routing->rows += p->layer->gemms[0].groups[g].m;
    }
    int64_t *tokens = fp4_arena_array(&p->plan->job.arena, routing->rows, sizeof *tokens);
    for (int64_t slot = 0; slot < routing->tokens * routing->slots; slot++) {
        if (slots[slot] < 0) continue;
        slots[slot] = next[slots[slot]]++;
        tokens[slots[slot]] = slot / routing->slots;
    }
    free(next);
    routing->slot_rows = slots;
    routing->row_tokens = tokens;
}

static int64_t *draw_ids(fp4_planner *p, const fp4_dims *dims)
{
    const int64_t slots = fp4_dims_columns(dims), count = fp4_dims_count(dims);
    const int groups = p->layer->group_count;
    if (slots > groups || count > MAX_DRAWN_SLOTS) {
        FP4_DIAGNOSE(p, "topk_ids",
                     "topk_ids %s is too large to draw; give a token up to the weights' %d "
                     "experts, and up to %d slots in all",
                     p->layer->settings->topk_ids, groups, MAX_DRAWN_SLOTS);
        return NULL;
    }
    int64_t *ids = fp4_arena_array(&p->plan->job.arena, count, sizeof *ids);
    fp4_draw_routing(fp4_layer_key(p->layer->settings, "topk_ids"), fp4_dims_rows(dims), slots,
                     groups, ids);
    return ids;
}

static int64_t *read_ids(fp4_planner *p, const fp4_tensor *tensor)
{
    fp4_error err;
    int64_t *ids = fp4_arena_array(&p->plan->job.arena, fp4_dims_count(&tensor->dims), sizeof *ids);
    if (!tensor->source->read_integers(tensor, ids, &err)) return ids;
    FP4_DIAGNOSE(p, "topk_ids", "topk_ids: %s", err.text);
    return NULL;
}

bool fp4_plan_routing(fp4_planner *p)
{
    const fp4_settings *settings = p->layer->settings;
    const bool drawn = strncmp(settings->topk_ids, "random:", strlen("random:")) == 0;
    fp4_tensor tensor;
    if (!fp4_find_tensor(p->plan, settings, "topk_ids", settings->topk_ids, !drawn, &tensor) ||
        !check_shapes(p, &tensor))
        return false;
    int64_t *ids = drawn ? draw_ids(p, &tensor.dims) : read_ids(p, &tensor);
    if (!ids || !count_rows(p, &tensor, ids)) return false;
    const int64_t tokens = fp4_dims_rows(&tensor.dims);
    p->layer->routing = (fp4_routing_plan){.tokens = tokens,
                                           .slots = fp4_dims_columns(&tensor.dims),
                                           .leading_tokens = fp4_without_held_out(tokens)};
    sort_slots(p, ids);
    return true;
}

void fp4_write_slot_experts(const fp4_layer_plan *layer, int32_t *experts)
{
    const fp4_routing_plan *routing = &layer->routing;
    int32_t *of_rows = fp4_calloc(routing->rows, sizeof *of_rows);
    for (int64_t g = 0, row = 0; g < layer->group_count; g++)
        for (int64_t i = 0; i < layer->gemms[0].groups[g].m; i++) of_rows[row++] = (int32_t)g;
    for (int64_t slot = 0; slot < routing->tokens * routing->slots; slot++)
        experts[slot] = routing->slot_rows[slot] < 0 ? -1 : of_rows[routing->slot_rows[slot]];
    free(of_rows);
}
