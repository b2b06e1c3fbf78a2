/* A block under one recipe, on all ranks in step. Every call is collective, and all ranks get the
 * same status. */
#ifndef FP4_RUNNER_EXCHANGE_BLOCK_PASS_H
#define FP4_RUNNER_EXCHANGE_BLOCK_PASS_H

#include "runner/exchange/share_pass.h"
#include "runner/exchange/transport.h"

/* Set the first three fields. */
typedef struct {
    fp4_loaded_block *block;
    fp4_team *team;
    const fp4_transport *transport;
    fp4_share_pass *shares; /* as the block has them */
    float maxima[2];        /* of the whole input and middle, or the recipe's static ones */
    bool extreme_inputs;    /* some rank has met them */
} fp4_block_pass;

#define FP4_EACH_SHARE(own, pass)                                                                  \
    for (fp4_share_pass * (own) = (pass)->shares; (own) < (pass)->shares + (pass)->block->count;   \
         (own)++)

/* Runs the block once, and times each stage as it happens. Close the pass either way. */
fp4_status fp4_run_block(fp4_block_pass *pass, const fp4_pass *like, fp4_error *err);

/* Replaces the stages' times by those of a few repeats. Unless the ranks are only estimated, it
 * then fills samples_us[] with the slowest rank's times for the whole. */
fp4_status fp4_time_block(fp4_block_pass *pass, const fp4_timing *timing, double *samples_us,
                          fp4_error *err);

/* Has each share record its operands, and its errors if there is `exact`. */
fp4_status fp4_observe_block(fp4_block_pass *pass, const fp4_block_pass *exact, fp4_error *err);

void fp4_block_pass_close(fp4_block_pass *pass);

#endif
