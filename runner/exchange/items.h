/* Computes the items of a loaded block, in place of runner/run/compute.h. Every call is collective
 * over the team. */
#ifndef FP4_RUNNER_EXCHANGE_ITEMS_H
#define FP4_RUNNER_EXCHANGE_ITEMS_H

#include "runner/exchange/block_pass.h"
#include "runner/run/compute.h"

/* The work on a block that all its recipes share. It must not move. */
typedef struct {
    fp4_loaded_block *block;
    fp4_team *team;
    fp4_transport in_turn; /* if all shares are here */
    fp4_block_pass exact;  /* unquantized, in fp32; run only if something needs it */
    fp4_prepared shared;   /* of the whole layer, with the busiest share's baseline */
} fp4_prepared_block;

/* `transport` is the team's, which is opened when it is first needed. A failure goes into the
 * block's `whole`. */
void fp4_prepare_block(fp4_prepared_block *prepared, fp4_loaded_block *block, fp4_team *team,
                       fp4_transport *transport);
void fp4_prepared_block_close(fp4_prepared_block *prepared);

/* On the team's rank 0 the outcome's row is done or failed. On the others it stays pending. */
fp4_outcome *fp4_compute_block(fp4_compute_state *state, fp4_prepared_block *prepared,
                               const fp4_item *item, bool first);

#endif
