#include "runner/run/compute.h"

#include "kernels/operand.h"
#include "runner/plan/plan.h"
#include "runner/run/load.h"

static fp4_status check_finite(fp4_loaded *loaded, fp4_role role, fp4_error *err)
{
    const fp4_argument *argument = &loaded->layer->arguments[role];
    const fp4_operand *operand = fp4_operand_for(loaded, role);
    const int first = fp4_matrix_index(loaded->layer, role, 0);
    for (int i = 0; i < (argument->stacked ? argument->stacked : argument->count); i++)
        if (operand->ranges[first + i].amax >= FP4_BF16_INF)
            return fp4_name_bad_value(
                loaded, argument, argument->stacked ? 0 : i, &operand->matrices[first + i],
                argument->stacked ? i * operand->matrices[first].rows : 0, err);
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
    for (int s = loaded->layer->gemm_count - 1; !status && s >= 0; s--) { /* the first names it */
        fp4_problem problem = fp4_gemm_problem(loaded->layer, s);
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
    const fp4_layer_plan *layer = loaded->layer;
    const fp4_settings *settings = layer->settings;
    *shared = (fp4_prepared){.loaded = loaded,
                             .timing = {.warmup = (int)settings->timing.warmup,
                                        .repeats = (int)settings->timing.repeats,
                                        .cold = settings->timing.cache == FP4_CACHE_COLD},
                             .exact.quant = {loaded, &unquantized, &loaded->pool, &shared->arena,
                                             &loaded->chunking.tempfile}};
    fp4_table_clear(&fp4_groups_table, &shared->whole);
    shared->groups = fp4_arena_array(&shared->arena, layer->group_count, sizeof *shared->groups);
    for (int g = 0; g < layer->group_count; g++)
        shared->groups[g] = (fp4_group_row){layer->gemms[0].groups[g].m, shared->whole.metrics};

    fp4_error *err = &loaded->failure;
    fp4_status status =
        loaded->status || fp4_is_chunked(loaded) ? loaded->status : scan(loaded, err);
    const bool needs_middle = settings->timing.baseline && layer->gemm_count > 1;
    if (!status && (settings->accuracy || needs_middle))
        status = fp4_pass_run(&shared->exact, FP4_FP32, err);
    if (!status && settings->accuracy)
        status = fp4_find_channels(&shared->exact, &shared->whole.metrics, shared->groups, err);
    if (!status && settings->timing.baseline) status = time_baseline(shared, err);
    loaded->status = status;
}

void fp4_prepared_close(fp4_prepared *shared)
{
    fp4_pass_close(&shared->exact);
    fp4_arena_free(&shared->arena);
}
