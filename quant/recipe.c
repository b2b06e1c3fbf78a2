#include "quant/recipe.h"

#include <strings.h>

#define ROW(rule, name, format, rows, for_inputs, tensor, top, choose)                             \
    {name, FP4_RULE_##rule, FP4_RULE_##for_inputs, format, top},

const fp4_recipe fp4_recipes[] = {
    FP4_RECIPES(ROW) /* and three that are not FP4 */
    {"fp8", FP4_RULE_FP8, FP4_RULE_FP8, FP4_MXFP4, 448},
    {"fp8-token", FP4_RULE_FP8_TOKEN, FP4_RULE_FP8_TOKEN, FP4_MXFP4, 1},
    {"none", FP4_RULE_NONE, FP4_RULE_NONE, FP4_MXFP4, 1},
    {"nvfp4-gptq", FP4_RULE_FOUR, FP4_RULE_NV, FP4_NVFP4, 1536, true},
    {"mxfp4-gptq", FP4_RULE_MX, FP4_RULE_MX, FP4_MXFP4, 1, true},
    {0},
};

const fp4_recipe *fp4_recipe_find(const char *name)
{
    for (const fp4_recipe *recipe = fp4_recipes; recipe->name; recipe++)
        if (strcasecmp(recipe->name, name) == 0) return recipe;
    return NULL;
}
