/* Applies a recipe's settings to a layer's operands. */
#ifndef FP4_RUNNER_RUN_OPERANDS_H
#define FP4_RUNNER_RUN_OPERANDS_H

#include "kernels/conversion.h"
#include "runner/run/load.h"

/* A loaded layer under one recipe, and what owns the memory for that. */
typedef struct {
    const fp4_loaded *loaded;
    const fp4_named_recipe *recipe;
    fp4_pool *pool;
    fp4_arena *arena;
    fp4_mapped_tempfile *tempfile;
    bool fell_back; /* a calibration tensor was empty, and the input's own maximum was taken */
} fp4_quant_context;

/* These choose the tensor scales. The conversion's result is made only if it is needed. */
fp4_status fp4_choose_weight_scales(fp4_quant_context *quant, int gemm, fp4_conversion *weights,
                                    fp4_error *err);
fp4_status fp4_choose_input_scales(fp4_quant_context *quant, fp4_conversion *input, fp4_error *err);
fp4_status fp4_choose_middle_scales(fp4_quant_context *quant, const fp4_operand *source,
                                    fp4_conversion *middle, fp4_error *err);

/* Makes the result, unless it is there. */
fp4_status fp4_ensure_converted(const fp4_quant_context *quant, fp4_conversion *conversion,
                                fp4_error *err);

/* Whether the recipe leaves the operand as it is. */
static inline bool fp4_is_untouched(const fp4_conversion *conversion)
{
    return conversion->recipe->rule == FP4_RULE_NONE && !conversion->hadamard;
}

#endif
