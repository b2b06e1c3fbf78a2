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
    fp4_spool *spool;
    bool fell_back; /* a calibration tensor was empty, and the input's own maximum was taken */
} fp4_treatment;

/* These choose the tensor scales. The conversion's result is made only if it is needed. */
fp4_status fp4_treat_weights(fp4_treatment *how, int stage, fp4_conversion *weights,
                             fp4_error *err);
fp4_status fp4_treat_input(fp4_treatment *how, fp4_conversion *input, fp4_error *err);
fp4_status fp4_treat_middle(fp4_treatment *how, const fp4_operand *source, fp4_conversion *middle,
                            fp4_error *err);

/* Makes the result, unless it is there. */
fp4_status fp4_need_result(const fp4_treatment *how, fp4_conversion *conversion, fp4_error *err);

/* Whether the recipe leaves the operand as it is. */
static inline bool fp4_is_untouched(const fp4_conversion *conversion)
{
    return conversion->recipe->rule == FP4_RULE_NONE && !conversion->hadamard;
}

#endif
