/* The tokens that a GPTQ recipe fits each group's weights to. */
#ifndef FP4_RUNNER_RUN_CALIBRATION_H
#define FP4_RUNNER_RUN_CALIBRATION_H

#include "runner/run/pass.h"

/* Gives the tokens of each group for one GEMM, in the pass's arena, with copies in `pool`. Those of
 * an mlp's `down` are what the unquantized gate and up make of theirs. */
fp4_calibration *fp4_find_calibration(fp4_pass *pass, int gemm, fp4_pool *pool, fp4_status *status,
                                      fp4_error *err);

#endif
