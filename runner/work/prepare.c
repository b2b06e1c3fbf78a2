#include "runner/work/prepare.h"

#include "kernels/accuracy.h"
#include "kernels/operand.h"

/* `earlier` counts the tensor's matrices before this one. */
static fp4_status name_bad_value(const fp4_device *device, const fp4_argument *argument, int t,
                                 const fp4_matrix *matrix, int earlier, fp4_error *err)
{
    const fp4_tensor *tensor = &argument->tensors[t];
    int64_t flat;
    float value = NAN;
    const fp4_status status = fp4_matrix_find_nonfinite(device, matrix, &flat, &value, err);
    if (status) return status;
    const fp4_dims index =
        fp4_dims_locate(&tensor->dims, earlier * matrix->rows * matrix->k + flat);
    const bool wide = fp4_stored_size(tensor->stored) > 2;
    const char *what = wide ? "Inf, or a value too large for bf16," : "Inf";
    return fp4_fail(err, FP4_ERR_INPUT, "%s %s has %s at %s; replace it in %s", argument->role,
                    argument->references[t], isnan(value) ? "NaN" : what,
                    fp4_dims_format(&index).text, tensor->source->path);
}

static fp4_status check_finite(const fp4_loaded *loaded, int a, fp4_error *err)
{
    const fp4_argument *argument = &loaded->layer->arguments[a];
    const fp4_operand *operand = a ? &loaded->problem.weights : &loaded->problem.inputs;
    const int first = fp4_matrix_index(loaded->layer, a, 0);
    for (int i = 0; i < (argument->stacked ? argument->stacked : argument->count); i++)
        if (operand->ranges[first + i].amax >= FP4_BF16_INF)
            return name_bad_value(loaded->pool.device, argument, argument->stacked ? 0 : i,
                                  &operand->matrices[first + i], argument->stacked ? i : 0, err);
    return FP4_OK;
}

fp4_prepared fp4_prepare(fp4_loaded *loaded)
{
    const fp4_settings *settings = loaded->layer->settings;
    fp4_prepared shared = {.loaded = loaded,
                           .timing = {.warmup = (int)settings->timing.warmup,
                                      .repeats = (int)settings->timing.repeats,
                                      .cold = settings->timing.cache == FP4_CACHE_COLD}};
    fp4_problem *problem = &loaded->problem;
    fp4_error *err = &loaded->failure;
    fp4_status status = loaded->status;
    if (!status) status = fp4_operand_scan(&problem->inputs, &loaded->pool, err);
    if (!status) status = fp4_operand_scan(&problem->weights, &loaded->pool, err);
    for (int a = 0; !status && a <= problem->sides; a++) status = check_finite(loaded, a, err);
    if (!status && settings->accuracy)
        status = fp4_unquantized_output(problem, &loaded->pool, &shared.exact, err);
    if (!status && settings->timing.baseline) {
        shared.baseline_us = fp4_calloc(shared.timing.repeats, sizeof(double));
        status = fp4_time_baseline(loaded->pool.device, problem, &shared.timing, &shared.baseline,
                                   shared.baseline_us, err);
    }
    loaded->status = status;
    return shared;
}
