/* Which tokens a GPTQ recipe is fitted to, and which are held out to measure its error. */
#include "runner/plan/planner.h"

bool fp4_is_fitted(const fp4_layer_plan *layer, int gemm, const fp4_named_recipe *recipe)
{
    return recipe->weights->fitted && gemm < layer->gemm_count &&
           !fp4_runs_prequantized(layer, gemm, recipe);
}

bool fp4_holds_tokens_out(const fp4_layer_plan *layer, const fp4_named_recipe *recipe)
{
    return !layer->settings->calibration &&
           (fp4_is_fitted(layer, 0, recipe) || fp4_is_fitted(layer, 1, recipe));
}

int64_t fp4_fitted_tokens(const fp4_layer_plan *layer, const fp4_named_recipe *recipe)
{
    return fp4_holds_tokens_out(layer, recipe) ? layer->routing.leading_tokens : 0;
}

/* An expert's rows are in the order of their tokens. */
int64_t fp4_fitted_rows(const fp4_layer_plan *layer, const fp4_named_recipe *recipe, int g)
{
    const fp4_group *group = &layer->gemms[0].groups[g];
    if (!fp4_holds_tokens_out(layer, recipe)) return 0;
    if (!layer->settings->topk_ids) return fp4_without_held_out(group->m);
    const int64_t fitted = fp4_fitted_tokens(layer, recipe);
    int64_t rows = 0;
    while (rows < group->m && layer->routing.row_tokens[group->first_row + rows] < fitted) rows++;
    return rows;
}
