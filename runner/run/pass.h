/* A loaded layer under one recipe: what libfp4run computes of it, and what that has taken. */
#ifndef FP4_RUNNER_RUN_PASS_H
#define FP4_RUNNER_RUN_PASS_H

#include "runner/chunked/piece.h"
#include "runner/measure/layer_timer.h"

extern const fp4_named_recipe fp4_unquantized;

/* What is reported of one quantized operand. */
typedef struct {
    float *amax, *tensor_scales; /* of each matrix */
    fp4_errors *errors;          /* of each row; NULL unless it is quantized, and they are wanted */
    fp4_operand bytes;           /* zeroed unless they are kept */
} fp4_quantized;

/* The tokens that one group's weights are fitted to, in device memory. */
typedef struct {
    const fp4_bf16 *tokens;
    int64_t rows;
} fp4_calibration;

/* Set the first part, and do not move it. Its results last as long as the three kinds of memory. */
typedef struct {
    const fp4_loaded *loaded;
    const fp4_named_recipe *recipe;
    fp4_type type; /* of the output */
    fp4_pool *pool;
    fp4_arena *arena;
    fp4_mapped_tempfile *tempfile;
    const char *kernel;       /* that is wanted, or NULL */
    bool keeps_bytes;         /* of its quantized operands */
    bool extreme_inputs;      /* are expected; a pass that meets some sets this, and fails */
    fp4_timing_totals totals; /* zeroed if it runs without being timed */

    fp4_context context;
    fp4_queue queue;
    fp4_pool scratch;
    bool fell_back; /* a calibration tensor was empty, and the input's own maximum was taken */
    const fp4_calibration *calibration; /* of each group, while a GEMM's weights are fitted */
    uint32_t gptq_fallbacks;
    fp4_quantized inputs[2], weights[2]; /* of each GEMM */
    fp4_loaded_operand middle;
    void *rows;                 /* each group's, in fp32 if they are summed afterwards */
    void *output;               /* the same, unless they are */
    fp4_bf16 *column_maxima[2]; /* of each group's input in turn, if a chunked pass took them */
} fp4_pass;

/* Runs a layer that is whole on the device. Close the pass either way. */
fp4_status fp4_run_whole(fp4_pass *pass, fp4_error *err);

/* --- What that shares with a pass in pieces. */

void fp4_pass_start(fp4_pass *pass);
void fp4_pass_close(fp4_pass *pass);

static inline const fp4_loaded_operand *fp4_pass_inputs(const fp4_pass *pass, int gemm)
{
    return gemm ? &pass->middle : &pass->loaded->input;
}

/* Gives `middle` the first GEMM's outputs for its matrices. */
fp4_status fp4_shape_middle(fp4_pass *pass, const void *values, fp4_error *err);

/* An operand's own maxima after the recipe's rotation, in memory that the caller may change. */
float *fp4_rotated_maxima(fp4_pass *pass, const fp4_loaded_operand *operand, fp4_status *status,
                          fp4_error *err);

/* Replaces the maxima of a GEMM's inputs by the recipe's static ones, where it has any. */
fp4_status fp4_take_static_maxima(fp4_pass *pass, int gemm, float *amax, fp4_error *err);

/* Makes room in the pass's record of a GEMM's inputs or weights. */
fp4_status fp4_start_record(fp4_pass *pass, int gemm, bool weights, fp4_error *err);

/* Whether a record needs more of its operand than the maxima. */
static inline bool fp4_needs_conversion(const fp4_quantized *record)
{
    return record->errors || record->bytes.count;
}

/* Adds the conversion of a part of `whole` to its record. */
fp4_status fp4_record(fp4_pass *pass, fp4_quantized *record, const fp4_operand *whole,
                      fp4_conversion *conversion, fp4_part part, fp4_error *err);

/* Packs a part of a GEMM's weights. `stored` is for its matrices, and `amax` for the whole's;
 * either may be NULL. */
fp4_status fp4_pass_pack(fp4_pass *pass, int gemm, const fp4_operand *values, fp4_part part,
                         const fp4_stored_codes *stored, const float *amax, fp4_weights **weights,
                         fp4_error *err);

/* Turns the flags that a run has raised into a failure. The input has been scanned, so any NaN or
 * Inf is the middle's. */
fp4_status fp4_read_flags(fp4_pass *pass, const uint32_t *flags, fp4_error *err);

/* A layer of libfp4run that has run. Zero it first, and destroy the layer either way. */
typedef struct {
    fp4_layer *layer;
    fp4_run run;
} fp4_finished_run;

/* Creates the layer and runs it, in a workspace from `pool`. */
fp4_status fp4_pass_run_layer(fp4_pass *pass, fp4_layer_desc desc, fp4_layer_args args,
                              fp4_pool *pool, fp4_finished_run *finished, fp4_error *err);

/* Runs packed weights of one group on a piece of tokens, whose pool gets the output. `amax` is the
 * whole input's maximum, or NULL. */
fp4_status fp4_multiply_pieces(fp4_pass *pass, const fp4_weights *weights, fp4_piece *tokens,
                               const float *amax, fp4_type type, void **output, fp4_error *err);

#endif
