/* The parts of a pass over a whole layer that the tuner and a rank's share of a block need too. */
#ifndef FP4_RUNNER_RUN_WHOLE_H
#define FP4_RUNNER_RUN_WHOLE_H

#include "runner/run/pass.h"

/* Start one as {pass}, and close it whatever the status. */
typedef struct {
    fp4_pass *pass;
    float *maxima[2]; /* of the input and the middle, if they are static */
    fp4_weights *weights[2];
    fp4_finished_run finished;
    fp4_conversion inputs[2]; /* of each GEMM, made only to be looked at */
} fp4_whole_run;

/* Makes room for the output, finds the static maxima and packs the weights. */
fp4_status fp4_whole_start(fp4_whole_run *self, fp4_error *err);

/* Creates a layer on those weights in place of any before, and runs it. */
fp4_status fp4_whole_run_again(fp4_whole_run *self, fp4_error *err);
void fp4_whole_close(fp4_whole_run *self);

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
