/* What a layer needs whose experts are spread over ranks: the sizes of its two exchanges, and its
 * part of the workspace. */
#ifndef FP4_LAYERS_EXCHANGE_H
#define FP4_LAYERS_EXCHANGE_H

#include "layers/weights.h"

typedef enum { FP4_OUT, FP4_IN } fp4_direction;

typedef struct {
    fp4_exchange callbacks;
    int64_t records[2];                     /* by direction, with all ranks */
    int64_t *token_bytes[2], *sum_bytes[2]; /* by the direction of the tokens, for each rank */
    bool shares_maximum[2];                 /* of the input and of the middle */
    bool converts;                          /* tokens travel as other than plain bf16 */
    fp4_operand tokens, converted;          /* this rank's own, without addresses */
    fp4_records layout;                     /* likewise */
    const fp4_expert_place *places;         /* these two are on the device */
    const int32_t *first_records;

    /* Offsets in the workspace. */
    int64_t offsets_at, slot_maps_at[5], scan_at, converted_at, records_at[2], sums_at[2];
    int64_t received_at, ids_at, weights_at;
} fp4_exchange_plan;

/* One rank alone runs the plain layer. */
static inline bool fp4_is_spread(const fp4_layer_desc *desc)
{
    return desc->exchange && desc->exchange->ranks > 1;
}

/* The records to or from one rank. */
static inline int64_t fp4_records_with(const fp4_layer_desc *desc, fp4_direction way, int rank)
{
    const int64_t *most =
        way == FP4_OUT ? desc->exchange->most_sent : desc->exchange->most_received;
    return most ? most[rank] : desc->max_tokens;
}

/* The tokens that this rank's experts run on. */
static inline int64_t fp4_expert_tokens(const fp4_layer_desc *desc)
{
    if (!fp4_is_spread(desc)) return desc->max_tokens;
    int64_t tokens = 0;
    for (int rank = 0; rank < desc->exchange->ranks; rank++)
        tokens += fp4_records_with(desc, FP4_IN, rank);
    return tokens;
}

/* Takes device memory from `pool`, and room at the end of a workspace that is `*used` bytes long.
 * Free the plan whatever the status. */
fp4_status fp4_plan_exchange(fp4_exchange_plan *plan, const fp4_layer_desc *desc, fp4_pool *pool,
                             int64_t *used, fp4_error *err);
void fp4_exchange_plan_free(fp4_exchange_plan *plan);

#endif
