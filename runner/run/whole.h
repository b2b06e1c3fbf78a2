/* The parts of a pass over a whole layer that a rank's share of a block needs too. */
#ifndef FP4_RUNNER_RUN_WHOLE_H
#define FP4_RUNNER_RUN_WHOLE_H

#include "runner/run/pass.h"

/* Packs all of a GEMM's weights: as they were stored, fitted, or by the recipe alone. */
fp4_status fp4_pack_gemm(fp4_pass *pass, int gemm, fp4_weights **weights, fp4_error *err);

/* Opens a conversion of a GEMM's inputs, which the caller closes. `amax` may be NULL. If it is
 * `checked` against float64, it is made ready for that. */
fp4_status fp4_convert_inputs(fp4_pass *pass, int gemm, const float *amax,
                              fp4_conversion *conversion, bool checked, fp4_error *err);

/* These fill in the pass's records. The first opens such a conversion where it needs one. */
fp4_status fp4_observe_inputs(fp4_pass *pass, int gemm, const float *amax,
                              fp4_conversion *conversion, bool checked, fp4_error *err);
fp4_status fp4_observe_weights(fp4_pass *pass, int gemm, fp4_weights *weights, fp4_error *err);

#endif
