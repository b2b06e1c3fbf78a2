/* A whole layer under one recipe: its one or two products, and the weighted sum of a routed one. */
#ifndef FP4_RUNNER_RUN_PASS_H
#define FP4_RUNNER_RUN_PASS_H

#include "runner/run/stage.h"

/* Set `how` and `meter`. Its conversions refer to it, so do not move it. */
typedef struct {
    fp4_treatment how;
    fp4_meter meter;
    fp4_conversion input, gathered, middle, weights[2];
    fp4_operand middle_values;
    void *rows;   /* on the device: each group's, in fp32 if they are summed afterwards */
    void *output; /* the same, unless they are */
} fp4_pass;

/* Close the pass either way. Its device memory lasts as long as the treatment's pool. */
fp4_status fp4_pass_run(fp4_pass *pass, fp4_type type, fp4_error *err);
void fp4_pass_close(fp4_pass *pass);

/* The bf16 rows that a stage multiplies. */
const fp4_operand *fp4_pass_inputs(const fp4_pass *pass, int stage);

#endif
