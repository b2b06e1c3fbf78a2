/* The recipes that a job can name. */
#ifndef FP4_QUANT_RECIPE_H
#define FP4_QUANT_RECIPE_H

#include "quant/rules.h"

typedef struct {
    const char *name;
    fp4_rule rule, for_inputs;
    fp4_format format; /* if it is FP4 */
    fp4_tensor_scales (*tensor_scales)(float amax, float top);
    float top;
} fp4_recipe;

/* In the order of their rules, and then a row whose name is NULL. */
extern const fp4_recipe fp4_recipes[];

/* NULL if there is none of that name. Letter case does not matter. */
const fp4_recipe *fp4_recipe_find(const char *name);

static inline bool fp4_recipe_is_fp4(const fp4_recipe *recipe)
{
    return recipe->rule < FP4_RULE_FP8;
}

/* Whether operands under these two are not both in one FP4 format. */
static inline bool fp4_recipes_are_mixed(const fp4_recipe *a, const fp4_recipe *b)
{
    return !fp4_recipe_is_fp4(a) || !fp4_recipe_is_fp4(b) || a->format != b->format;
}

/* Whether it is the one that kernels have their own quantizers for. */
static inline bool fp4_recipe_is_plain(const fp4_recipe *recipe)
{
    return (int)recipe->rule < FP4_FORMAT_COUNT;
}

static inline bool fp4_recipe_scales_tensors(const fp4_recipe *recipe)
{
    return recipe->top > 1;
}

#endif
