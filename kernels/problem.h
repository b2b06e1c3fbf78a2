/* The one problem type that reaches the kernels. Plain, batched, grouped, dual and grouped dual
 * GEMMs are all a list of groups. */
#ifndef FP4_KERNELS_PROBLEM_H
#define FP4_KERNELS_PROBLEM_H

#include "kernels/matrix.h"
#include "quant/epilogue.h"

/* Groups index a launch's second grid dimension, two matrices each. */
enum { FP4_MAX_GROUPS = 32767 };

/* output[m][n] = input[m][k] * weight[n][k]^T. Any of the sizes may be zero. */
typedef struct {
    int64_t m, n, k;
    int input;         /* which input matrix */
    int64_t first_row; /* of that matrix */
    int64_t output;    /* elements of the output before this group's */
} fp4_group;

/* What the host knows of weights once they are scanned. */
typedef struct {
    const fp4_scaling *scalings; /* of each matrix */
    int spread;                  /* the most of any row, under MXFP4 */
    bool extreme;                /* some matrix is; see fp4_is_extreme() */
    bool signs_agree;            /* in some matrix, far more often than by chance */
} fp4_weight_facts;

/* Groups that share one input matrix have one N and one K. Otherwise each has its own input. */
typedef struct {
    int group_count;
    const fp4_group *groups; /* on the host */
    bool sizes_fixed;        /* every run has these groups' M; otherwise only N and K count */
    bool routed;             /* its rows are tokens' slots */
    int64_t most_rows;       /* that a run has, in all groups together */
    int sides;               /* 1, or 2 for act(gate) * up */
    fp4_operand inputs;      /* a run has its own copy, with the addresses */
    fp4_operand weights;     /* every group's first side, then every group's second */
    fp4_weight_facts facts;
    const float *biases; /* on the device, for each row of the weights; or NULL */
    bool extreme_inputs; /* are to be expected */
    fp4_activation activation;
    fp4_type output_type;
} fp4_problem;

FP4_HOST_DEVICE int fp4_weight_index(int group_count, int group, int side)
{
    return side * group_count + group;
}

/* Whether its operands are not both in one FP4 format. */
static inline bool fp4_is_mixed(const fp4_problem *problem)
{
    return !fp4_rule_is_fp4(problem->inputs.rule) || !fp4_rule_is_fp4(problem->weights.rule) ||
           problem->inputs.format != problem->weights.format;
}

/* Whether a plan may count on each group's M. With routed tokens it may not, so that a promise of
 * rows does not change their bits. */
static inline bool fp4_knows_rows(const fp4_problem *problem)
{
    return problem->sizes_fixed && !problem->routed;
}

/* These two need fixed sizes. */
static inline int64_t fp4_output_count(const fp4_problem *problem)
{
    const fp4_group *last = &problem->groups[problem->group_count - 1];
    return last->output + last->m * last->n;
}

static inline int64_t fp4_output_bytes(const fp4_problem *problem)
{
    return fp4_output_count(problem) * fp4_type_size(problem->output_type);
}

/* Which rows each group has in one run. Rows are sorted by group. Pointers are to device memory. */
typedef struct {
    int64_t count;       /* of rows, at most; a single group that has no `offsets` has them all */
    int32_t *offsets;    /* [groups + 1]: each group's first row, and then the rows that are used */
    int32_t *row_groups; /* [count], if there are offsets */
    /* Only where tokens are routed to experts. A slot is one of a token's `top_k` choices. */
    int32_t *row_tokens; /* [count] */
    int32_t *slot_rows;  /* [tokens][top_k]; -1 for a slot that is not used */
    int top_k;
    int32_t spare_slots; /* beyond `count`, where it is known that many are not used */
} fp4_row_map;

FP4_HOST_DEVICE int64_t fp4_slot_count(const fp4_row_map *rows)
{
    return rows->count + rows->spare_slots;
}

/* A run's groups, as code on the device finds them. */
typedef struct {
    int count;
    fp4_row_map rows;
    const fp4_group *separate;   /* on the device, if each has its own input; otherwise NULL */
    int64_t n, k, output_stride; /* if they share one */
} fp4_group_list;

/* The group's place among the rows of all groups. `g` may be the number of groups. */
FP4_HOST_DEVICE int64_t fp4_group_start(const fp4_group_list *groups, int g)
{
    return groups->rows.offsets ? groups->rows.offsets[g] : g * groups->rows.count;
}

FP4_HOST_DEVICE fp4_group fp4_group_at(const fp4_group_list *groups, int g)
{
    if (groups->separate) return groups->separate[g];
    const int64_t first = fp4_group_start(groups, g), m = fp4_group_start(groups, g + 1) - first;
    const fp4_group group = {m, groups->n, groups->k, 0, first, first * groups->output_stride};
    return group;
}

FP4_HOST_DEVICE int64_t fp4_output_stride(const fp4_group_list *groups, const fp4_group *group)
{
    return groups->separate ? group->n : groups->output_stride;
}

/* The row of the input that a group's row is computed from. */
FP4_HOST_DEVICE int64_t fp4_source_row(const int32_t *row_tokens, int64_t row)
{
    return row_tokens ? row_tokens[row] : row;
}

/* Some rows of a matrix, which may be gathered. */
typedef struct {
    fp4_matrix matrix;
    int64_t first_row, rows;
    const int32_t *row_tokens;
} fp4_slice;

FP4_HOST_DEVICE int64_t fp4_slice_row(const fp4_slice *slice, int64_t index)
{
    return fp4_source_row(slice->row_tokens, slice->first_row + index);
}

/* Tiles of `height` rows can be numbered without a prefix sum over the groups: group g's begin at
 * its first row over `height`, plus g. Numbers that no tile gets are left idle. */
FP4_HOST_DEVICE int64_t fp4_first_tile_slot(const fp4_group_list *groups, int g, int height)
{
    return fp4_group_start(groups, g) / height + g;
}

FP4_HOST_DEVICE int64_t fp4_tile_slots(const fp4_group_list *groups, int height)
{
    return fp4_ceil_div(groups->rows.count, height) + groups->count - 1;
}

FP4_HOST_DEVICE int fp4_group_of_tile_slot(const fp4_group_list *groups, int64_t slot, int height)
{
    int low = 0;
    for (int high = groups->count; high - low > 1;) {
        const int middle = (low + high) / 2;
        if (fp4_first_tile_slot(groups, middle, height) <= slot)
            low = middle;
        else
            high = middle;
    }
    return low;
}

#endif
