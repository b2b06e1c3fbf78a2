#include "runner/run/compute.h"

#include "runner/chunked/chunked.h"
#include "runner/measure/metrics.h"

fp4_status fp4_run_pass(fp4_pass *pass, fp4_error *err)
{
    const fp4_layer_plan *layer = pass->loaded->layer;
    fp4_pass_start(pass);
    if (fp4_is_chunked(pass->loaded) &&
        (fp4_is_fitted(layer, 0, pass->recipe) || fp4_is_fitted(layer, 1, pass->recipe)))
        return fp4_fail(err, FP4_ERR_MEMORY,
                        "the layer does not fit its device, and GPTQ cannot run in pieces; give it "
                        "more memory, fewer tokens or another recipe");
    return fp4_is_chunked(pass->loaded) ? fp4_run_in_pieces(pass, err) : fp4_run_whole(pass, err);
}

static fp4_status scan_operand(const fp4_loaded *loaded, const fp4_loaded_operand *operand,
                               fp4_error *err)
{
    return fp4_find_maxima(loaded, operand, 0, operand->amax, err);
}

fp4_status fp4_scan_loaded(fp4_loaded *loaded, fp4_error *err)
{
    fp4_queue queue = fp4_device_queue(loaded->pool.device);
    for (int i = 0; i < loaded->map_count; i++)
        queue.device->backend->map(&queue, &loaded->maps[i]);
    fp4_status status = queue.device->backend->finish(&queue, err);
    if (!status) status = scan_operand(loaded, &loaded->input, err);
    for (int i = 0; !status && i < loaded->layer->gemm_count; i++)
        status = scan_operand(loaded, &loaded->weights[i], err);
    if (status) return status;
    status = scan_operand(loaded, &loaded->calibration, err);
    if (status == FP4_ERR_INPUT) loaded->bad_calibration = *err;
    return status == FP4_ERR_INPUT ? FP4_OK : status;
}

/* A baseline does not gather, so it gets each expert's tokens as rows of their own. */
static fp4_status time_one_baseline(fp4_prepared *shared, const fp4_pass *exact, int gemm,
                                    fp4_baseline *fastest, fp4_error *err)
{
    const fp4_loaded *loaded = exact->loaded;
    fp4_queue queue = fp4_device_queue(loaded->pool.device);
    fp4_pool pool = {.device = queue.device};
    const fp4_operand *inputs = &fp4_pass_inputs(exact, gemm)->values;
    fp4_map gather = {FP4_MAP_GATHER,  loaded->layer->routing.rows,
                      inputs->first.k, inputs->data,
                      inputs->data,    .source_rows = gemm ? NULL : loaded->row_tokens};
    if (gather.source_rows)
        gather.to = fp4_pool_take(&pool, gather.rows * gather.columns * (int64_t)sizeof(fp4_bf16));
    fp4_status status = fp4_pool_check(&pool, err);
    if (!status && gather.source_rows) queue.device->backend->map(&queue, &gather);
    if (!status)
        status = fp4_time_baseline(&queue, fp4_spec_of(loaded->layer, gemm, &shared->arena),
                                   &loaded->weights[gemm].values, gather.to, &shared->timing,
                                   fastest, err);
    fp4_pool_release(&pool);
    return status;
}

fp4_status fp4_time_baselines(fp4_prepared *shared, const fp4_pass *exact, fp4_error *err)
{
    const int count = shared->timing.repeats;
    fp4_baseline one = {.samples_us = fp4_arena_array(&shared->arena, count, sizeof(double))};
    shared->baseline.samples_us = fp4_arena_array(&shared->arena, count, sizeof(double));
    fp4_status status = FP4_OK;
    for (int gemm = 0; !status && gemm < shared->loaded->layer->gemm_count; gemm++) {
        status = time_one_baseline(shared, exact, gemm, &one, err);
        if (gemm == 0) shared->baseline.name = one.name;
        for (int i = 0; i < count; i++) shared->baseline.samples_us[i] += one.samples_us[i];
    }
    return status;
}

void fp4_prepared_start(fp4_prepared *shared, fp4_loaded *loaded)
{
    const fp4_layer_plan *layer = loaded->layer;
    const fp4_settings *settings = layer->settings;
    *shared = (fp4_prepared){.loaded = loaded,
                             .timing = {.warmup = (int)settings->timing.warmup,
                                        .repeats = (int)settings->timing.repeats,
                                        .cold = settings->timing.cache == FP4_CACHE_COLD},
                             .exact = {loaded, &fp4_unquantized, FP4_FP32, &loaded->pool,
                                       &shared->arena, &loaded->chunking.tempfile}};
    fp4_table_clear(&fp4_groups_table, &shared->whole);
    shared->groups = fp4_arena_array(&shared->arena, layer->group_count, sizeof *shared->groups);
    for (int g = 0; g < layer->group_count; g++)
        shared->groups[g] = (fp4_group_row){layer->gemms[0].groups[g].m, shared->whole.metrics};
}

void fp4_prepare(fp4_prepared *shared, fp4_loaded *loaded)
{
    const fp4_layer_plan *layer = loaded->layer;
    const fp4_settings *settings = layer->settings;
    fp4_prepared_start(shared, loaded);
    fp4_error *err = &loaded->failure;
    fp4_status status = loaded->status ? loaded->status : fp4_scan_loaded(loaded, err);
    const bool needs_middle = settings->timing.baseline && layer->gemm_count > 1;
    if (!status && (settings->accuracy || needs_middle)) status = fp4_run_pass(&shared->exact, err);
    if (!status && settings->accuracy)
        status = fp4_find_channels(&shared->exact, &shared->whole.metrics, shared->groups, err);
    if (!status && settings->timing.baseline)
        status = fp4_time_baselines(shared, &shared->exact, err);
    loaded->status = status;
}

void fp4_prepared_close(fp4_prepared *shared)
{
    fp4_pass_close(&shared->exact);
    fp4_arena_free(&shared->arena);
}
