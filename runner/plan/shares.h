/* A routed layer under distribute = "experts": which rank has which experts and tokens, and each
 * rank's share as a layer of its own. All of it lasts as long as the layer and the arena. */
#ifndef FP4_RUNNER_PLAN_SHARES_H
#define FP4_RUNNER_PLAN_SHARES_H

#include "runner/plan/plan.h"

typedef struct {
    const fp4_layer_plan *layer;
    int ranks;
    int32_t *expert_ranks; /* [experts] */
    int32_t *slot_experts; /* [tokens][slots]; -1 for a slot that is not used */
    int64_t *traffic;      /* [from][to]: tokens */
    int64_t *rows;         /* [ranks] */
    int busiest;           /* the first rank with the most rows */
} fp4_expert_spread;

fp4_expert_spread fp4_plan_spread(const fp4_layer_plan *layer, int ranks, fp4_arena *arena);

/* The tokens are dealt out in runs, as evenly as they go. `rank` may be the number of ranks. */
static inline int64_t fp4_first_token(const fp4_expert_spread *spread, int rank)
{
    const int64_t tokens = spread->layer->routing.tokens;
    return tokens / spread->ranks * rank + fp4_min(tokens % spread->ranks, rank);
}

typedef struct {
    /* Its input is the rank's own tokens, and its groups and routing are those of the tokens that
     * the rank receives. Without experts, it has one of zeros. It has none of the common tensors.
     */
    fp4_layer_plan layer;
    int rank, expert_count;
    int32_t *experts; /* in the order of their numbers */
    int64_t first_token, tokens;
} fp4_share_plan;

fp4_share_plan fp4_plan_share(const fp4_expert_spread *spread, int rank, fp4_arena *arena);

/* The layer with only the tensors that every rank reads whole: biases, routing and calibration. */
fp4_layer_plan fp4_plan_common(const fp4_layer_plan *layer);

#endif
