/* A routed layer under distribute = "experts", as this rank has loaded it: its own share, or for
 * an estimate those of all ranks. */
#ifndef FP4_RUNNER_EXCHANGE_BLOCK_H
#define FP4_RUNNER_EXCHANGE_BLOCK_H

#include "runner/plan/shares.h"
#include "runner/run/load.h"

typedef struct {
    fp4_share_plan plan;
    fp4_loaded *loaded;
    /* That, with the common tensors. The input of `home` is the rank's own tokens. That of
     * `experts` is those that it receives, and has values once they have come unquantized. */
    fp4_loaded home, experts;
    double read_bytes;
} fp4_share;

typedef struct {
    fp4_expert_spread spread;
    fp4_layer_plan common_plan;
    fp4_loaded *common;
    fp4_loaded *whole; /* has the shapes alone, and this rank's status and share of the hashes */
    fp4_share *shares;
    int count;
    fp4_arena arena;
} fp4_loaded_block;

/* In place of fp4_load_layer(). Large results are gathered in files beside `result_path`. */
fp4_loaded_block *fp4_load_block(fp4_transfer *transfer, const fp4_layer_plan *layer, int rank,
                                 const char *result_path);

/* On the computing thread: scans the operands, refuses NaN and Inf, and completes the shares. */
fp4_status fp4_scan_block(fp4_loaded_block *block, fp4_error *err);

void fp4_block_free(fp4_loaded_block *block);

#endif
