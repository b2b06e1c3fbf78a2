#include "runner/run/prepare.h"

#include "kernels/operand.h"
#include "runner/plan/layer.h"
#include "runner/plan/sizes.h"

/* From an index in the [.., N, K] weights that kernels see to the one in the stored tensor. */
static fp4_dims stored_index(const fp4_layer *layer, const fp4_argument *argument, int t,
                             int64_t flat)
{
    const fp4_dims dims = fp4_argument_dims(argument, t);
    fp4_dims index = fp4_dims_locate(&dims, flat);
    if (!argument->fused && !argument->transposed) return index;
    int64_t *last = &index.size[index.rank - 2], row = last[0];
    const int64_t column = last[1];
    if (argument->fused)
        row = layer->settings->gate_up_order == FP4_INTERLEAVED
                  ? 2 * row + argument->second
                  : row + argument->second * dims.size[dims.rank - 2];
    last[argument->transposed] = row;
    last[!argument->transposed] = column;
    return index;
}

/* `earlier` counts the tensor's matrices before this one. */
static fp4_status name_bad_value(const fp4_loaded *loaded, const fp4_argument *argument, int t,
                                 const fp4_matrix *matrix, int earlier, fp4_error *err)
{
    const fp4_tensor *tensor = &argument->tensors[t];
    int64_t flat;
    float value = NAN;
    const fp4_status status =
        fp4_matrix_find_nonfinite(loaded->pool.device, matrix, &flat, &value, err);
    if (status) return status;
    const fp4_dims index =
        stored_index(loaded->layer, argument, t, earlier * matrix->rows * matrix->k + flat);
    const char *what =
        fp4_stored_size(tensor->stored) == 2 ? "Inf" : "Inf, or a value too large for bf16,";
    return fp4_fail(err, FP4_ERR_INPUT, "%s %s has %s at %s; replace it in %s", argument->setting,
                    argument->references[t], isnan(value) ? "NaN" : what,
                    fp4_dims_format(&index).text, tensor->source->path);
}

static fp4_status check_finite(fp4_loaded *loaded, fp4_role role, fp4_error *err)
{
    const fp4_argument *argument = &loaded->layer->arguments[role];
    const fp4_operand *operand = fp4_operand_for(loaded, role);
    const int first = fp4_matrix_index(loaded->layer, role, 0);
    for (int i = 0; i < (argument->stacked ? argument->stacked : argument->count); i++)
        if (operand->ranges[first + i].amax >= FP4_BF16_INF)
            return name_bad_value(loaded, argument, argument->stacked ? 0 : i,
                                  &operand->matrices[first + i], argument->stacked ? i : 0, err);
    return FP4_OK;
}

static fp4_status scan(fp4_loaded *loaded, fp4_error *err)
{
    const fp4_device *device = loaded->pool.device;
    fp4_operand *operands[] = {&loaded->input, &loaded->calibration, &loaded->gathered,
                               &loaded->weights[0], &loaded->weights[1]};
    fp4_status status = FP4_OK;
    for (int i = 0; i < loaded->step_count; i++) device->backend->map(device, &loaded->steps[i]);
    for (int i = 0; !status && i < FP4_COUNT(operands); i++)
        if (operands[i]->count) status = fp4_operand_scan(operands[i], &loaded->pool, err);
    for (fp4_role role = FP4_INPUT; !status && role <= FP4_DOWN; role++)
        status = check_finite(loaded, role, err);
    if (!status && fp4_is_fault(check_finite(loaded, FP4_CALIBRATION, &loaded->bad_calibration)))
        return fp4_fail(err, FP4_ERR_DEVICE, "%s", loaded->bad_calibration.text);
    return status;
}

static fp4_status time_baseline(fp4_prepared *shared, fp4_error *err)
{
    const fp4_loaded *loaded = shared->loaded;
    const int count = shared->timing.repeats;
    double *samples = fp4_arena_array(&shared->arena, count, sizeof *samples);
    fp4_status status = FP4_OK;
    shared->baseline_us = fp4_arena_array(&shared->arena, count, sizeof *samples);
    for (int s = loaded->layer->stage_count - 1; !status && s >= 0; s--) { /* the first names it */
        fp4_problem problem = fp4_stage_problem(loaded->layer, s);
        problem.inputs = *fp4_pass_inputs(&shared->exact, s);
        problem.weights = loaded->weights[s];
        status = fp4_time_baseline(loaded->pool.device, &problem, &shared->timing,
                                   &shared->baseline, samples, err);
        for (int i = 0; i < count; i++) shared->baseline_us[i] += samples[i];
    }
    return status;
}

void fp4_prepare(fp4_prepared *shared, fp4_loaded *loaded)
{
    static const fp4_named_recipe unquantized = {"none", &fp4_recipes[FP4_RULE_NONE],
                                                 &fp4_recipes[FP4_RULE_NONE]};
    const fp4_layer *layer = loaded->layer;
    const fp4_settings *settings = layer->settings;
    *shared = (fp4_prepared){.loaded = loaded,
                             .timing = {.warmup = (int)settings->timing.warmup,
                                        .repeats = (int)settings->timing.repeats,
                                        .cold = settings->timing.cache == FP4_CACHE_COLD},
                             .exact.how = {loaded, &unquantized, &loaded->pool, &shared->arena}};
    fp4_table_clear(&fp4_groups_table, &shared->whole);
    shared->groups = fp4_arena_array(&shared->arena, layer->group_count, sizeof *shared->groups);
    for (int g = 0; g < layer->group_count; g++)
        shared->groups[g] = (fp4_group_row){layer->stages[0].groups[g].m, shared->whole.figures};

    fp4_error *err = &loaded->failure;
    fp4_status status = loaded->status ? loaded->status : scan(loaded, err);
    const bool needs_middle = settings->timing.baseline && layer->stage_count > 1;
    if (!status && (settings->accuracy || needs_middle))
        status = fp4_pass_run(&shared->exact, FP4_FP32, err);
    if (!status && settings->accuracy)
        status = fp4_find_channels(&shared->exact, &shared->whole.figures, shared->groups, err);
    if (!status && settings->timing.baseline) status = time_baseline(shared, err);
    loaded->status = status;
}

void fp4_prepared_close(fp4_prepared *shared)
{
    fp4_pass_close(&shared->exact);
    fp4_arena_free(&shared->arena);
}
