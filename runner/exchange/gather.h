/* Brings what the shares have found together on the team's rank 0, as the record of a pass over
 * the whole layer. Every call is collective, and all ranks get the same status. */
#ifndef FP4_RUNNER_EXCHANGE_GATHER_H
#define FP4_RUNNER_EXCHANGE_GATHER_H

#include "runner/exchange/block_pass.h"
#include "runner/run/outcome.h"

/* The column maxima of the unquantized pass. */
fp4_status fp4_gather_channels(const fp4_block_pass *exact, fp4_pass *whole, fp4_error *err);

typedef struct {
    fp4_errors *rows, *tokens;
} fp4_output_errors;

/* The output, the quantized operands and their errors go into `whole`, and the table of shares
 * into `outcome`. That also gets the row and the samples of `busiest`, which one rank gives. */
fp4_status fp4_gather_pass(const fp4_block_pass *pass, const fp4_outcome *busiest, fp4_pass *whole,
                           fp4_output_errors *errors, fp4_outcome *outcome, fp4_error *err);

#endif
