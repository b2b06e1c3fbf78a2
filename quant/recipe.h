/* The recipes that a job can name. */
#ifndef FP4_QUANT_RECIPE_H
#define FP4_QUANT_RECIPE_H

#include "quant/block.h"

typedef struct {
    const char *name;
    fp4_format format;
} fp4_recipe;

/* Ends with a row whose name is NULL. */
extern const fp4_recipe fp4_recipes[];

/* NULL if there is none of that name. */
const fp4_recipe *fp4_recipe_find(const char *name);

#endif
