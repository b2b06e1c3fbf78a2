/* An operand under any recipe, held in the canonical layout, or as bf16 if the recipe is not FP4.
 * Kernels take the result in place of the bf16 operand. */
#ifndef FP4_KERNELS_CONVERSION_H
#define FP4_KERNELS_CONVERSION_H

#include "kernels/pool.h"
#include "quant/recipe.h"

/* The caller sets the first five fields. */
typedef struct {
    const fp4_operand *source; /* scanned */
    const fp4_recipe *recipe;
    int hadamard;
    const float *amax;        /* for each matrix, what its tensor scale comes from */
    const fp4_operand *given; /* if not NULL, bytes to take as they are */

    const fp4_device *device;
    fp4_operand result; /* its K is padded for the rotation; free it with fp4_operand_free() */
    fp4_range *spare_ranges;
} fp4_conversion;

/* Each matrix's largest magnitude, after the rotation if there is one. */
fp4_status fp4_find_maxima(const fp4_operand *operand, int hadamard, fp4_pool *pool, float *amax,
                           fp4_error *err);

/* Whether kernels, quantizing the source themselves, would come to the same bytes. */
bool fp4_conversion_is_plain(const fp4_conversion *conversion);

/* Makes the result, in memory from `pool`. */
fp4_status fp4_convert(fp4_conversion *conversion, fp4_pool *pool, fp4_error *err);

/* Queues all of that work again, with the search for maxima, so that it can be timed. */
void fp4_conversion_repeat(const void *conversion, int turn);

/* The errors of each row of each matrix, for free(). */
fp4_status fp4_conversion_errors(const fp4_conversion *conversion, fp4_errors **rows,
                                 fp4_error *err);

#endif
