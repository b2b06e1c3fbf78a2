#include "quant/recipe.h"

#include <strings.h>

const fp4_recipe fp4_recipes[] = {
    {.name = "nvfp4", .format = FP4_NVFP4},
    {.name = "mxfp4", .format = FP4_MXFP4},
    {0},
};

const fp4_recipe *fp4_recipe_find(const char *name)
{
    for (const fp4_recipe *recipe = fp4_recipes; recipe->name; recipe++)
        if (strcasecmp(recipe->name, name) == 0) return recipe;
    return NULL;
}
