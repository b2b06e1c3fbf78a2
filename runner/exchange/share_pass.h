/* One rank's share of a block under one recipe: a layer of libfp4run with an exchange. Nothing here
 * waits for another rank. */
#ifndef FP4_RUNNER_EXCHANGE_SHARE_PASS_H
#define FP4_RUNNER_EXCHANGE_SHARE_PASS_H

#include "io/result/tables.h"
#include "layers/stages.h"
#include "runner/exchange/block.h"
#include "runner/run/pass.h"

/* It must not move. */
typedef struct {
    fp4_share *share;
    fp4_pass home, experts; /* over those two of the share; the first has the output */
    fp4_pool pool;
    fp4_arena arena;
    fp4_weights *weights[2];
    fp4_layer *layer;
    fp4_staged_run run;
    uint32_t *flags;
    fp4_share_row figures;
    fp4_errors *row_errors, *token_errors; /* against the unquantized pass */
} fp4_share_pass;

/* `like` has the recipe, the type and the choices. Close the pass whatever happens next. */
void fp4_share_pass_start(fp4_share_pass *pass, fp4_share *share, const fp4_pass *like);
void fp4_share_pass_close(fp4_share_pass *pass);

/* Raises maxima[] to what the recipe sets for the input and the middle, by this share's data. */
fp4_status fp4_raise_static_maxima(fp4_share_pass *pass, double maxima[2], fp4_error *err);

/* Packs the weights, and makes the run ready. A maximum of 0 is found by each run. `callbacks` has
 * only those, and their context. */
fp4_status fp4_share_pass_bind(fp4_share_pass *pass, const fp4_expert_spread *spread,
                               fp4_exchange callbacks, const double maxima[2], fp4_error *err);

/* --- After the run. */

/* Reads the run's flags, and notes where its rows and its middle are. */
fp4_status fp4_share_pass_finish(fp4_share_pass *pass, fp4_error *err);

/* Raises maxima[] to those of the rank's own tokens and of its middle. */
fp4_status fp4_raise_own_maxima(fp4_share_pass *pass, double maxima[2], fp4_error *err);

/* Records its quantized operands under the block's maxima, and its errors if there is `exact`. */
fp4_status fp4_observe_share(fp4_share_pass *pass, const float maxima[2],
                             const fp4_share_pass *exact, fp4_error *err);

/* Times its steps without the exchange, into the totals of `experts`. */
fp4_status fp4_time_experts(fp4_share_pass *pass, const float maxima[2], fp4_error *err);

#endif
