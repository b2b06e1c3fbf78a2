#include "runner/plan/planner.h"

#include <inttypes.h>

#include "quant/random.h"

/* Above this many rows, each draw assigns several rows at once, so that planning stays quick. */
enum { MAX_DRAWS = 1 << 22 };

static bool read_tensor(fp4_job_plan *plan, const fp4_settings *layer, fp4_group_sizes *rows)
{
    const char *reference = layer->rows.tensor;
    fp4_tensor tensor;
    fp4_error err;
    if (!fp4_find_tensor(plan, layer, "rows", reference, true, &tensor)) return false;
    const int64_t count = tensor.dims.size[0];
    if (tensor.dims.rank != 1 || count < 1 || count > FP4_MAX_GROUPS)
        return fp4_diagnose_layer(plan, layer, "rows",
                                  "rows: %s is %s; store one count for each of 1 to %d groups",
                                  reference, fp4_dims_format(&tensor.dims).text, FP4_MAX_GROUPS);
    int64_t *counts = fp4_arena_array(&plan->job.arena, count, sizeof *counts);
    if (tensor.source->read_integers(&tensor, counts, &err))
        return fp4_diagnose_layer(plan, layer, "rows", "rows: %s", err.text);
    for (int g = 0; g < count; g++)
        if (counts[g] < 0 || counts[g] > FP4_MAX_ELEMENTS)
            return fp4_diagnose_layer(plan, layer, "rows",
                                      "rows: %s has %" PRId64 " at [%d]; store counts of rows",
                                      reference, counts[g], g);
    *rows = (fp4_group_sizes){.count = (int)count, .counts = counts};
    return true;
}

bool fp4_read_group_sizes(fp4_job_plan *plan, const fp4_settings *layer, fp4_group_sizes *rows)
{
    *rows = (fp4_group_sizes){.count = (int)layer->rows.groups, .counts = layer->rows.counts};
    return !layer->rows.tensor || read_tensor(plan, layer, rows);
}

static int first_above(const double *bounds, int count, double value)
{
    int low = 0, high = count - 1;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (bounds[middle] > value)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* The running sums of i^-skew, for free(). */
static double *zipf_bounds(double skew, int count)
{
    double *bounds = fp4_calloc(count, sizeof *bounds), sum = 0;
    for (int g = 0; g < count; g++) bounds[g] = sum += pow(g + 1, -skew);
    return bounds;
}

static int draw_group(const double *bounds, int count, uint64_t key, int64_t index)
{
    return first_above(bounds, count, bounds[count - 1] * fp4_random_uniform(key, index));
}

static void shuffle(uint64_t key, int64_t *values, int count)
{
    const uint64_t own = fp4_random_key(key, "shuffle");
    for (int g = count - 1; g > 0; g--) {
        const uint64_t other = fp4_random_bits(own, g) % (g + 1);
        const int64_t kept = values[g];
        values[g] = values[other];
        values[other] = kept;
    }
}

void fp4_draw_group_sizes(uint64_t key, double skew, int64_t total, int count, int64_t *counts)
{
    double *bounds = zipf_bounds(skew, count);
    memset(counts, 0, count * sizeof *counts);
    const int64_t step = fp4_ceil_div(total, MAX_DRAWS);
    for (int64_t row = 0; row < total; row += step)
        counts[draw_group(bounds, count, key, row)] += fp4_min(step, total - row);
    free(bounds);
    shuffle(key, counts, count);
}

void fp4_draw_routing(uint64_t key, int64_t tokens, int64_t slots, int count, int64_t *ids)
{
    double *bounds = zipf_bounds(0.5, count);
    int64_t *experts = fp4_calloc(count, sizeof *experts);
    int64_t *taken = fp4_calloc(count, sizeof *taken); /* by the latest token, plus 1 */
    for (int g = 0; g < count; g++) experts[g] = g;
    shuffle(key, experts, count);
    for (int64_t slot = 0, draw = 0; slot < tokens * slots; draw++) {
        const int g = draw_group(bounds, count, key, draw);
        if (taken[g] > slot / slots) continue;
        taken[g] = slot / slots + 1;
        ids[slot++] = experts[g];
    }
    free(bounds);
    free(experts);
    free(taken);
}
