/* What a result says of a block's ranks and of their exchanges. */
#ifndef FP4_RUNNER_EXCHANGE_FIGURES_H
#define FP4_RUNNER_EXCHANGE_FIGURES_H

#include "runner/exchange/block_pass.h"
#include "runner/run/outcome.h"

/* Completes an outcome that has the table of shares. `samples_us` are the slowest rank's times for
 * the whole, or NULL if that was not timed as one. */
void fp4_record_exchange(const fp4_block_pass *pass, const double *samples_us,
                         fp4_outcome *outcome);

#endif
