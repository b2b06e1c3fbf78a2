#include "layers/fit.h"

#include <stdlib.h>

#include "kernels/host_fitting.h"

/* Replaces *values by their rotation, if the recipe has one. Close `rotation` either way. */
static fp4_status rotate(const fp4_operand **values, int hadamard, fp4_queue *queue,
                         fp4_conversion *rotation, fp4_error *err)
{
    if (!hadamard) return FP4_OK;
    const fp4_status status = fp4_conversion_open(rotation, queue, *values,
                                                  &fp4_recipes[FP4_RULE_NONE], hadamard, NULL, err);
    *values = &rotation->result;
    return status ? status : fp4_convert(rotation, queue, err);
}

static fp4_status refuse_tokens(const fp4_operand *scanned, fp4_queue *queue, fp4_error *err)
{
    fp4_bf16 *maxima = NULL;
    const fp4_status status = fp4_fetch(
        queue, scanned->row_amax, scanned->rows * (int64_t)sizeof *maxima, (void **)&maxima, err);
    long long row = 0;
    while (!status && maxima[row] < FP4_BF16_INF) row++;
    free(maxima);
    if (status) return status;
    return fp4_fail(err, FP4_ERR_INPUT, "row %lld of its calibration has NaN or Inf; replace them",
                    row);
}

/* The tokens may lie in `conversion`; close it either way. */
static fp4_status take_tokens(const fp4_operand *tokens, int hadamard, fp4_queue *queue,
                              fp4_conversion *conversion, fp4_fitting *fitting, fp4_error *err)
{
    fp4_status status = fp4_conversion_open(conversion, queue, tokens, &fp4_recipes[FP4_RULE_NONE],
                                            hadamard, NULL, err);
    if (status) return status;
    if (conversion->ranges->not_finite) return refuse_tokens(&conversion->source, queue, err);
    if (hadamard) status = fp4_convert(conversion, queue, err);
    if (status) return status;
    fitting->tokens = fp4_host_matrix(hadamard ? &conversion->result : tokens, 0);
    fitting->token_amax = conversion->ranges->amax;
    return FP4_OK;
}

/* Solves for matrices that all have the calibration of `first`. */
static fp4_status solve(const fp4_weight_matrix *first, int hadamard, fp4_queue *queue,
                        fp4_fitting *fitting, fp4_error *err)
{
    const fp4_backend *backend = queue->device->backend;
    fp4_operand tokens = {0};
    fp4_conversion conversion = {0};
    fp4_status status = fp4_operand_start(&tokens, 1, &fp4_recipes[FP4_RULE_NONE], err);
    if (!status) {
        fp4_operand_add(&tokens, first->calibration, first->calibration_rows, first->k, first->k);
        status = take_tokens(&tokens, hadamard, queue, &conversion, fitting, err);
    }
    if (!status) status = (backend->fit ? backend->fit : fp4_fit_on_host)(queue, fitting, err);
    fp4_conversion_close(&conversion);
    fp4_operand_free(&tokens);
    return status;
}

/* A gate comes just before its up here, since they most often take the same tokens. */
static int index_at(const fp4_weights_desc *desc, int turn)
{
    return desc->up ? turn / 2 + turn % 2 * fp4_groups_in(desc) : turn;
}

static bool take_same_tokens(const fp4_weight_matrix *a, const fp4_weight_matrix *b)
{
    return a->calibration == b->calibration && a->calibration_rows == b->calibration_rows &&
           a->k == b->k;
}

/* `matrices` are in the order of index_at(). */
static fp4_status solve_all(const fp4_weights_desc *desc, const fp4_fitted_matrix *matrices,
                            fp4_queue *queue, uint32_t *fallbacks, fp4_error *err)
{
    const int count = fp4_matrices_in(desc), groups = fp4_groups_in(desc);
    fp4_status status = FP4_OK;
    for (int turn = 0, end = 0; !status && turn < count; turn = end) {
        const int index = index_at(desc, turn);
        const fp4_weight_matrix *first = fp4_matrix_of(desc, index);
        while (end < count && take_same_tokens(first, fp4_matrix_of(desc, index_at(desc, end))))
            end++;
        fp4_fitting fitting = {.matrices = matrices + turn, .count = end - turn};
        if (first->k > 0) status = solve(first, desc->hadamard, queue, &fitting, err);
        if (status)
            fp4_error_prefix(err, "%s[%d]", index < groups ? "matrices" : "up", index % groups);
        *fallbacks |= fitting.fallbacks;
    }
    return status;
}

fp4_status fp4_fit_weights(fp4_conversion *conversion, const fp4_weights_desc *desc,
                           fp4_queue *queue, uint32_t *fallbacks, fp4_error *err)
{
    fp4_conversion rotation = {0};
    const fp4_operand *values = &conversion->source;
    const int count = fp4_matrices_in(desc);
    conversion->fitted = true;
    fp4_status status = fp4_convert(conversion, queue, err);
    if (!status) status = rotate(&values, desc->hadamard, queue, &rotation, err);
    fp4_fitted_matrix *matrices = fp4_host_array(count, sizeof *matrices, &status, err);
    for (int turn = 0; !status && turn < count; turn++) {
        const int i = index_at(desc, turn);
        matrices[turn] =
            (fp4_fitted_matrix){fp4_host_matrix(values, i), fp4_host_matrix(&conversion->result, i),
                                conversion->scalings[i].tensor.decode};
    }
    if (!status) status = solve_all(desc, matrices, queue, fallbacks, err);
    free(matrices);
    fp4_conversion_close(&rotation);
    return status;
}
