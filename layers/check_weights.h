/* Reads a description of weights, and says what is wrong with it. */
#ifndef FP4_LAYERS_CHECK_WEIGHTS_H
#define FP4_LAYERS_CHECK_WEIGHTS_H

#include "layers/context.h"
#include "quant/recipe.h"

fp4_status fp4_check_weights_desc(const fp4_weights_desc *desc, fp4_error *err);
fp4_status fp4_find_recipes(const fp4_weights_desc *desc, const fp4_recipe **weights,
                            const fp4_recipe **inputs, fp4_error *err);

static inline int fp4_groups_in(const fp4_weights_desc *desc)
{
    return desc->groups ? desc->groups : 1;
}

static inline int fp4_matrices_in(const fp4_weights_desc *desc)
{
    return fp4_groups_in(desc) * (desc->up ? 2 : 1);
}

static inline bool fp4_needs_fitting(const fp4_weights_desc *desc, const fp4_recipe *recipe)
{
    return recipe->fitted && !desc->matrices->codes;
}

/* Every group's first side, and then every group's second. */
static inline const fp4_weight_matrix *fp4_matrix_of(const fp4_weights_desc *desc, int index)
{
    const int groups = fp4_groups_in(desc);
    return index < groups ? &desc->matrices[index] : &desc->up[index - groups];
}

#endif
