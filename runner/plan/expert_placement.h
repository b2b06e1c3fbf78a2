/* Gives each expert its rank. */
#ifndef FP4_RUNNER_PLAN_EXPERT_PLACEMENT_H
#define FP4_RUNNER_PLAN_EXPERT_PLACEMENT_H

#include "kernels/problem.h"

/* In runs, of which the first are longer by one if the experts do not divide evenly. */
void fp4_place_contiguously(int experts, int ranks, int32_t *expert_ranks);

/* So that the busiest rank has few rows, by each group's M. Ranks get equally many experts, unless
 * only other numbers bring it within 1 % of the mean. */
void fp4_place_balanced(const fp4_group *groups, int experts, int ranks, int32_t *expert_ranks);

#endif
