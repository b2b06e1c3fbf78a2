#include "layers/check_weights.h"

#include <inttypes.h>

static bool is_size(int64_t size)
{
    return size >= 0 && size <= FP4_MAX_ELEMENTS;
}

static fp4_status check_memory(const fp4_weight_matrix *own, const fp4_weight_matrix *first,
                               fp4_error *err)
{
    if (!own->codes != !first->codes || (own->codes && !own->values != !first->values))
        return fp4_refuse(
            err, "some matrices have codes or values and others do not; give all in one way");
    if (own->n * own->k > 0 && (own->codes ? !own->scales : !own->values))
        return fp4_refuse(err, "it needs `values`, or both `codes` and `scales`");
    if ((uintptr_t)own->values % sizeof(fp4_bf16) || (uintptr_t)own->bias % sizeof(float))
        return fp4_refuse(err, "`values` or `bias` is not aligned to the size of its elements");
    return FP4_OK;
}

static fp4_status check_matrix(const fp4_weights_desc *desc, int index, fp4_error *err)
{
    const fp4_weight_matrix *own = fp4_matrix_of(desc, index);
    const fp4_weight_matrix *gate = &desc->matrices[index % fp4_groups_in(desc)];
    const fp4_status status = FP4_CHECK_STRUCT(fp4_weight_matrix, own, err);
    if (status) return status;
    const int64_t width = fp4_max(own->stride, own->k);
    if (!is_size(own->n) || !is_size(own->k) || own->n > FP4_MAX_ELEMENTS / fp4_max(width, 1))
        return fp4_refuse(err, "it is [%" PRId64 ", %" PRId64 "]; give 0 to 2^44 elements", own->n,
                          own->k);
    if (own->stride != 0 && own->stride < own->k)
        return fp4_refuse(err, "its stride of %" PRId64 " is less than k, %" PRId64, own->stride,
                          own->k);
    if (own->n != gate->n || own->k != gate->k)
        return fp4_refuse(err,
                          "it is [%" PRId64 ", %" PRId64 "], and its gate [%" PRId64 ", %" PRId64
                          "]; they need the same shape",
                          own->n, own->k, gate->n, gate->k);
    if (!(own->amax >= 0 && own->amax <= FLT_MAX))
        return fp4_refuse(err, "amax is %g; give a finite number, or 0 for the matrix's own",
                          own->amax);
    return check_memory(own, desc->matrices, err);
}

fp4_status fp4_check_weights_desc(const fp4_weights_desc *desc, fp4_error *err)
{
    fp4_status status = FP4_CHECK_STRUCT(fp4_weights_desc, desc, err);
    if (status) return status;
    if (desc->groups < 0 || desc->groups > FP4_MAX_GROUPS)
        return fp4_refuse(err, "groups is %d; give 1 to %d", desc->groups, FP4_MAX_GROUPS);
    if (!desc->matrices) return fp4_refuse(err, "`matrices` is NULL; give one for each group");
    const int size = desc->hadamard, groups = fp4_groups_in(desc);
    if (size != 0 && size != 16 && size != 32 && size != 64 && size != 128)
        return fp4_refuse(err, "hadamard is %d; give 0, 16, 32, 64 or 128", size);
    for (int i = 0; !status && i < fp4_matrices_in(desc); i++) {
        status = check_matrix(desc, i, err);
        if (status) fp4_error_prefix(err, "%s[%d]", i < groups ? "matrices" : "up", i % groups);
    }
    return status;
}

static fp4_status find_recipe(const char *name, const fp4_recipe **recipe, fp4_error *err)
{
    *recipe = fp4_recipe_find(name);
    if (*recipe) return FP4_OK;
    return fp4_refuse(
        err,
        "recipe \"%.60s\" is not known; give \"nvfp4\", \"mxfp4\", \"fp8-token\", \"none\", "
        "or another that the manual's recipes.md lists",
        name);
}

static fp4_status check_stored(const fp4_weights_desc *desc, const fp4_recipe *recipe,
                               fp4_error *err)
{
    if (!fp4_recipe_is_fp4(recipe) || desc->hadamard)
        return fp4_refuse(
            err, "stored codes need an FP4 recipe, which names their format, and no rotation");
    for (int i = 0; recipe->format == FP4_NVFP4 && i < fp4_matrices_in(desc); i++) {
        const float scale = fp4_matrix_of(desc, i)->tensor_scale;
        if (!isfinite(scale) || (scale == 0 && !fp4_matrix_of(desc, i)->values))
            return fp4_refuse(
                err, "a tensor_scale is %g; NVFP4 codes need theirs, or 1 if they have none",
                scale);
    }
    return FP4_OK;
}

static fp4_status check_calibration(const fp4_weight_matrix *own, bool is_fitted, fp4_error *err)
{
    const int64_t rows = own->calibration_rows;
    if (!is_fitted && rows == 0) return FP4_OK;
    if (!is_fitted)
        return fp4_refuse(err, "only `values` under a GPTQ recipe take a calibration; remove it, "
                               "or give \"nvfp4-gptq\" or \"mxfp4-gptq\"");
    if (own->k > FP4_MOST_FITTED_COLUMNS)
        return fp4_refuse(err, "k is %" PRId64 ", and GPTQ takes up to %d; choose another recipe",
                          own->k, FP4_MOST_FITTED_COLUMNS);
    if (rows < 0 || rows > FP4_MAX_ELEMENTS / fp4_max(own->k, 1))
        return fp4_refuse(err, "calibration_rows is %" PRId64 "; give 0 to 2^44 elements", rows);
    if ((rows * own->k > 0 && !own->calibration) || (uintptr_t)own->calibration % sizeof(fp4_bf16))
        return fp4_refuse(err, "`calibration` is NULL, or not aligned to the size of its elements");
    return FP4_OK;
}

fp4_status fp4_find_recipes(const fp4_weights_desc *desc, const fp4_recipe **weights,
                            const fp4_recipe **inputs, fp4_error *err)
{
    const char *name = desc->recipe ? desc->recipe : "nvfp4";
    fp4_status status = find_recipe(name, weights, err);
    if (!status) status = find_recipe(desc->inputs ? desc->inputs : name, inputs, err);
    if (status) return status;
    *inputs = &fp4_recipes[(*inputs)->for_inputs];
    for (int i = 0; !status && i < fp4_matrices_in(desc); i++)
        status = check_calibration(fp4_matrix_of(desc, i), fp4_needs_fitting(desc, *weights), err);
    return !status && desc->matrices->codes ? check_stored(desc, *weights, err) : status;
}
