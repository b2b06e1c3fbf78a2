/* A whole layer under one recipe: its one or two products, and the weighted sum of a routed one. */
#ifndef FP4_RUNNER_RUN_PASS_H
#define FP4_RUNNER_RUN_PASS_H

#include "runner/run/gemm.h"

/* Each row's errors. Those of an operand that is not quantized are NULL. */
typedef struct {
    fp4_errors *input, *middle, *weights[2], *rows, *tokens;
} fp4_row_sums;

/* Set the first three fields. Its conversions refer to it, so do not move it. */
typedef struct {
    fp4_quant_context quant;
    fp4_timing_totals totals;
    bool keeps_bytes; /* of its quantized operands */
    fp4_conversion input, gathered, middle, weights[2];
    fp4_operand middle_values;
    void *rows;   /* on the device: each group's, in fp32 if they are summed afterwards */
    void *output; /* the same, unless they are */
    fp4_row_sums sums;
    fp4_bf16 *column_maxima[2]; /* of each group's input in turn, if a chunked pass took them */
} fp4_pass;

/* Close the pass either way. Its device memory lasts as long as the quant context's pool. */
fp4_status fp4_pass_run(fp4_pass *pass, fp4_type type, fp4_error *err);
void fp4_pass_close(fp4_pass *pass);

/* What a GEMM writes, in a layer whose output has that type. */
fp4_type fp4_gemm_output_type(const fp4_layer_plan *layer, int gemm, fp4_type type);

/* Takes the pass's rows for the matrices of `middle_values`. */
void fp4_shape_middle(fp4_pass *pass);

/* The weighted sum, from the pass's rows to its output. */
fp4_step fp4_combining_step(const fp4_pass *pass, fp4_type type, const int64_t *slot_rows,
                            const float *slot_weights);

/* The bf16 rows that a GEMM multiplies. */
const fp4_operand *fp4_pass_inputs(const fp4_pass *pass, int gemm);

#endif
