/* The recipes that a job can name. */
#ifndef FP4_QUANT_RECIPE_H
#define FP4_QUANT_RECIPE_H

#include "quant/rules.h"

typedef struct {
    const char *name;
    fp4_rule rule, for_inputs;
    fp4_format format; /* if it is FP4 */
    float top;         /* what the tensor scale makes of the largest magnitude; 1 without one */
    bool fitted;       /* by GPTQ. Its rule then gives only the tensor scale. */
} fp4_recipe;

/* In the order of their rules; then the fitted ones, and a row whose name is NULL. */
extern const fp4_recipe fp4_recipes[];

/* NULL if there is none of that name. Letter case does not matter. */
const fp4_recipe *fp4_recipe_find(const char *name);

static inline bool fp4_recipe_is_fp4(const fp4_recipe *recipe)
{
    return fp4_rule_is_fp4(recipe->rule);
}

/* Whether operands under these two are not both in one FP4 format. */
static inline bool fp4_recipes_are_mixed(const fp4_recipe *a, const fp4_recipe *b)
{
    return !fp4_recipe_is_fp4(a) || !fp4_recipe_is_fp4(b) || a->format != b->format;
}

static inline bool fp4_recipe_scales_tensors(const fp4_recipe *recipe)
{
    return recipe->top > 1;
}

#endif
