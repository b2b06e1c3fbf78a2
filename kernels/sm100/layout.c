#include "kernels/sm100/layout.h"

#include <stdlib.h>

enum {
    /* Tensor cores round each sum of 64 products toward zero, by up to 2^-23 of the running total.
     * Over this K of one sign, that could just reach the bound of 1e-4. */
    LONGEST_K = 53248,
    MOST_ROWS = 1 << 30,
    MOST_LINES = 1 << 30, /* a tensor map's coordinates have 32 bits, and a sign */
};

/* The problem's operands have no more lines than this, with any width of row block. */
static double most_lines(const fp4_problem *problem)
{
    double lines = 0;
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        const int64_t rows = fp4_max(2 * group->m, problem->sides * group->n);
        lines += 1.125 * (double)(rows + 2 * FP4_SM100_ROW_BLOCK_ROWS) * fp4_sm100_steps(group->k);
    }
    return lines;
}

const char *fp4_sm100_refuses(const fp4_device *device, const fp4_problem *problem)
{
    /* Later is not enough: sm_120 has no tensor memory, and less than half the shared memory. */
    if (device->capability != 100 && device->capability != 103) return "it needs sm_100 or sm_103";
    if (device->shared_bytes < FP4_SM100_SHARED_BYTES) return "it needs 227 KiB of shared memory";
    if (!problem) return NULL;
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        if (group->k > LONGEST_K) return "its sums would pass the error bound with K above 53248";
        if (fp4_max(group->m, group->n) >= MOST_ROWS) return "it takes sizes below 2^30";
    }
    if (most_lines(problem) > MOST_LINES) return "it takes operands of up to 128 GiB";
    if (problem->extreme_inputs || problem->facts.extreme)
        return "a tensor's largest magnitude is below 2^-40 or above 2^40";
    return NULL;
}

/* Rows of a matrix, and how to cut them. */
typedef struct {
    int matrix;
    int64_t first_row, rows, k;
    int width, multiple; /* a row block has up to `width` rows, and is padded to a `multiple` */
    bool row_major;
} cut;

/* Gives the first row block's number. */
static int add_row_blocks(fp4_sm100_store *store, fp4_format format, cut rows)
{
    const int first = store->count, steps = fp4_sm100_steps(rows.k);
    for (int64_t row = 0; row < rows.rows; row += rows.width) {
        const int own = (int)fp4_min(rows.rows - row, rows.width);
        const int height = (int)fp4_round_up(own, rows.multiple);
        store->row_blocks[store->count++] = (fp4_sm100_row_block){
            .codes = store->bytes,
            .first_row = rows.first_row + row,
            .matrix = rows.matrix,
            .factors = -1,
            .rows = own,
            .height = height,
            .steps = steps,
            .row_pitch = FP4_SM100_LINE_BYTES * (rows.row_major ? steps : 1),
            .step_pitch = FP4_SM100_LINE_BYTES * (rows.row_major ? 1 : height)};
        store->bytes += (int64_t)height * steps * FP4_SM100_LINE_BYTES;
    }
    for (int i = first; i < store->count; i++) {
        store->row_blocks[i].scales = store->bytes;
        store->bytes += (int64_t)steps * fp4_sm100_step_scale_bytes(format);
    }
    store->most_steps = (int)fp4_max(store->most_steps, steps);
    return first;
}

static fp4_sm100_part add_group(fp4_sm100_layout *layout, const fp4_problem *problem, int g,
                                int width)
{
    const fp4_format format = problem->weights.format;
    const fp4_group *group = &problem->groups[g];
    const bool row_major = width == FP4_SM100_ROW_MAJOR;
    fp4_sm100_part part = {.group = *group, .index = g};
    part.tokens = add_row_blocks(&layout->inputs, format,
                                 (cut){group->input, group->first_row, group->m, group->k,
                                       row_major ? FP4_SM100_ROW_BLOCK_ROWS : width,
                                       FP4_SM100_ROW_MULTIPLE, row_major});
    if (group->m > 0) layout->inputs.row_blocks[part.tokens].factors = g;
    for (int side = 0; side < problem->sides; side++) {
        const int matrix = fp4_weight_index(problem->group_count, g, side);
        part.weights[side] =
            add_row_blocks(&layout->weights, format,
                           (cut){matrix, 0, group->n, group->k, FP4_SM100_ROW_BLOCK_ROWS,
                                 FP4_SM100_ROW_BLOCK_ROWS, row_major});
    }
    return part;
}

fp4_sm100_layout fp4_sm100_lay_out(const fp4_problem *problem, int width)
{
    int64_t inputs = 1, weights = 1;
    for (const fp4_group *group = problem->groups; group < problem->groups + problem->group_count;
         group++) {
        inputs += fp4_ceil_div(group->m, width ? width : FP4_SM100_ROW_BLOCK_ROWS);
        weights += problem->sides * fp4_ceil_div(group->n, FP4_SM100_ROW_BLOCK_ROWS);
    }
    fp4_sm100_layout layout = {{malloc(inputs * sizeof(fp4_sm100_row_block))},
                               {malloc(weights * sizeof(fp4_sm100_row_block))},
                               .group_count = problem->group_count};
    if (layout.inputs.row_blocks && layout.weights.row_blocks)
        layout.parts = malloc(problem->group_count * sizeof *layout.parts);
    for (int g = 0; layout.parts && g < problem->group_count; g++) {
        const fp4_sm100_part part = add_group(&layout, problem, g, width);
        if (part.group.m > 0 && part.group.n > 0) layout.parts[layout.part_count++] = part;
    }
    return layout;
}

static fp4_sm100_list append(fp4_plan *plan, const fp4_sm100_store *store)
{
    const fp4_sm100_list list = {plan->table_bytes, store->count, store->most_steps};
    const size_t bytes = store->count * sizeof *store->row_blocks;
    if (bytes > 0) memcpy((char *)plan->table + list.at, store->row_blocks, bytes);
    plan->table_bytes += (int64_t)bytes;
    return list;
}

fp4_sm100_lists fp4_sm100_start_plan(const fp4_sm100_layout *layout, int64_t own_bytes,
                                     fp4_plan *plan)
{
    const size_t row_blocks = (size_t)layout->inputs.count + layout->weights.count;
    plan->weight_bytes = layout->weights.bytes;
    plan->scratch_bytes = layout->inputs.bytes;
    const int64_t factors_at = fp4_take_room(
        &plan->scratch_bytes, layout->group_count * (int64_t)sizeof(fp4_sm100_factors));
    plan->table_bytes = fp4_round_up(own_bytes, _Alignof(fp4_sm100_row_block));
    plan->table = calloc(plan->table_bytes + row_blocks * sizeof(fp4_sm100_row_block) + 1, 1);
    plan->lacks_memory |= !plan->table || !layout->parts;
    plan->needs_moderate_inputs = true;
    if (plan->lacks_memory) return (fp4_sm100_lists){0};
    const fp4_sm100_list inputs = append(plan, &layout->inputs);
    return (fp4_sm100_lists){inputs, append(plan, &layout->weights), factors_at};
}

void fp4_sm100_layout_free(fp4_sm100_layout *layout)
{
    free(layout->inputs.row_blocks);
    free(layout->weights.row_blocks);
    free(layout->parts);
}
