#include "runner/run/compute.h"

#include "runner/measure/metrics.h"

static void record_baseline(const fp4_prepared *shared, fp4_outcome *outcome)
{
    const int count = shared->timing.repeats;
    const fp4_summary summary = fp4_summarize(shared->baseline.samples_us, count);
    FP4_SET_TEXT(outcome->row.baseline, shared->baseline.name);
    outcome->row.baseline_us = summary.median;
    outcome->row.baseline_p5_us = summary.p5;
    outcome->row.baseline_p95_us = summary.p95;
    outcome->samples[1] = fp4_arena_array(&outcome->arena, count, sizeof(double));
    memcpy(outcome->samples[1], shared->baseline.samples_us, count * sizeof(double));
}

static fp4_status record_roofline(fp4_compute_state *state, const fp4_kernel *kernel,
                                  fp4_result_row *row, fp4_error *err)
{
    if (!state->has_roofline) {
        const fp4_status status =
            fp4_roofline_measure(&state->rank_ctx->device, &state->roofline, err);
        if (status) return status;
        state->has_roofline = true;
    }
    row->peak_gbps = state->roofline.gbps;
    row->peak_tflops = state->roofline.tflops * kernel->rate;
    if (!isnan(row->peak_tflops))
        row->roofline = fmax(row->tflops / row->peak_tflops, row->gbps / row->peak_gbps);
    return FP4_OK;
}

fp4_status fp4_record_speed(fp4_compute_state *state, const fp4_prepared *shared,
                            const fp4_timing_totals *totals, fp4_outcome *outcome, fp4_error *err)
{
    const int count = fp4_sample_count(&shared->timing);
    const fp4_summary gemm_us = fp4_summarize(totals->gemm_us, count),
                      layer_us = fp4_summarize(totals->layer_us, count);
    fp4_result_row *row = &outcome->row;
    row->layer_us = layer_us.median;
    row->launches = totals->launches;
    row->weight_quantize_us = totals->weight_quantize_us;
    row->input_quantize_us = totals->input_quantize_us;
    row->gemm_us = gemm_us.median;
    row->tflops = 1e-6 * totals->flops / row->gemm_us;
    row->gbps = 1e-3 * totals->bytes / row->gemm_us;
    if (shared->timing.repeats == 0) return FP4_OK;

    row->layer_p5_us = layer_us.p5;
    row->layer_p95_us = layer_us.p95;
    row->input_and_gemm_us = totals->input_and_gemm_us;
    row->gemm_p5_us = gemm_us.p5;
    row->gemm_p95_us = gemm_us.p95;
    FP4_SET_TEXT(row->cache, fp4_cache_names[outcome->item->layer->settings->timing.cache]);
    if (outcome->trace) fp4_record_sustained_run(&totals->sustained, row);
    if (shared->baseline.name) record_baseline(shared, outcome);
    return record_roofline(state, totals->kernel, row, err);
}

void fp4_record_choices(const fp4_pass *pass, fp4_result_row *row)
{
    if (pass->totals.kernel) FP4_SET_TEXT(row->kernel, pass->totals.kernel->name);
    if (row->requested_kernel[0] && pass->totals.kernel &&
        strcmp(row->kernel, row->requested_kernel))
        fp4_row_note(row, FP4_NOTE_OTHER_KERNEL);
    if (fp4_is_chunked(pass->loaded)) row->pieces = pass->totals.gemms;
    if (fp4_is_chunked(pass->loaded)) fp4_row_note(row, FP4_NOTE_PIECES);
    FP4_SET_TEXT(row->tiling, pass->totals.tiling);
    const float *amax = pass->recipe->input_amax ? pass->inputs[0].amax : NULL;
    for (int i = 0; amax && i < pass->loaded->input.values.count; i++)
        row->input_amax = fmax(row->input_amax, amax[i]);
    if (pass->fell_back && pass->recipe->may_fall_back)
        fp4_row_note(row, FP4_NOTE_DYNAMIC_FALLBACK);
    for (fp4_note note = FP4_NOTE_NO_TOKENS; note <= FP4_NOTE_NOT_FACTORED; note++)
        if (pass->gptq_fallbacks >> (note - FP4_NOTE_NO_TOKENS) & 1) fp4_row_note(row, note);
}

fp4_timing_totals fp4_start_totals(const fp4_timing *timing, fp4_outcome *outcome)
{
    const fp4_layer_plan *layer = outcome->item->layer;
    const int points = fp4_trace_points(layer->settings), count = fp4_sample_count(timing);
    outcome->samples[0] = fp4_arena_array(&outcome->arena, count, sizeof(double));
    if (points) outcome->trace = fp4_arena_array(&outcome->arena, points, sizeof *outcome->trace);
    for (int i = 0; i < points; i++) fp4_table_clear(&fp4_trace_table, &outcome->trace[i]);
    return (fp4_timing_totals){timing,
                               fp4_arena_array(&outcome->arena, count, sizeof(double)),
                               outcome->samples[0],
                               {layer->settings->timing.duration / layer->gemm_count,
                                points / layer->gemm_count, outcome->trace}};
}

static bool has_extreme_input(const fp4_loaded *loaded)
{
    for (int i = 0; i < loaded->input.values.count; i++)
        if (fp4_is_extreme(loaded->input.amax[i])) return true;
    return false;
}

/* It begins again if the middle turns out too large or too small for its kernel. And under
 * `--kernel all`, any kernel stands in for one that the data does not suit. */
static fp4_status run_item(const fp4_compute_state *state, const fp4_prepared *shared,
                           fp4_outcome *outcome, fp4_pass *pass, fp4_error *err)
{
    const fp4_item *item = outcome->item;
    const char *kernel = item->kernel ? item->kernel : state->rank_ctx->kernel;
    for (bool extreme = has_extreme_input(shared->loaded);; extreme = pass->extreme_inputs) {
        *pass = (fp4_pass){shared->loaded,
                           item->recipe,
                           item->layer->settings->output_type,
                           &outcome->pool,
                           &outcome->arena,
                           &outcome->tempfile,
                           kernel,
                           fp4_item_saves(item) & FP4_SAVE_QUANTIZED,
                           extreme,
                           fp4_start_totals(&shared->timing, outcome)};
        const fp4_status status = fp4_run_pass(pass, err);
        if (status != FP4_ERR_INPUT) return status;
        if (pass->extreme_inputs == extreme && (!item->kernel || !kernel)) return status;
        if (pass->extreme_inputs == extreme) kernel = NULL;
        fp4_pass_close(pass);
        fp4_pool_release(&outcome->pool);
    }
}

void fp4_start_metrics(const fp4_prepared *shared, fp4_outcome *outcome)
{
    const fp4_layer_plan *layer = outcome->item->layer;
    outcome->groups = fp4_arena_array(&outcome->arena, layer->group_count, sizeof(fp4_group_row));
    memcpy(outcome->groups, shared->groups, layer->group_count * sizeof(fp4_group_row));
    outcome->row.metrics = shared->whole.metrics;
}

static fp4_status compute(fp4_compute_state *state, const fp4_prepared *shared,
                          fp4_outcome *outcome, fp4_error *err)
{
    const fp4_layer_plan *layer = outcome->item->layer;
    fp4_start_metrics(shared, outcome);
    fp4_pass pass;
    fp4_status status = run_item(state, shared, outcome, &pass, err);
    fp4_record_choices(&pass, &outcome->row);
    if (!status) status = fp4_record_speed(state, shared, &pass.totals, outcome, err);
    if (!status && layer->settings->accuracy)
        status =
            fp4_measure_pass(&pass, &shared->exact, &outcome->row.metrics, outcome->groups, err);
    if (!status) fp4_outcome_pack(outcome, &pass);
    fp4_pass_close(&pass);
    return status;
}

fp4_outcome *fp4_compute(fp4_compute_state *state, const fp4_prepared *shared, const fp4_item *item,
                         bool first)
{
    const fp4_loaded *loaded = shared->loaded;
    fp4_outcome *outcome = fp4_outcome_new(state->rank_ctx, item);
    outcome->tempfile.beside = loaded->chunking.tempfile.beside;
    outcome->row.read_s = first ? loaded->read_s : 0;
    outcome->row.read_bytes = first ? (int64_t)fp4_layer_read_bytes(loaded->layer) : 0;
    fp4_error err = loaded->failure;
    fp4_status status = loaded->status ? loaded->status : compute(state, shared, outcome, &err);
    /* A layer in pieces is read again for each item. */
    if (fp4_is_chunked(loaded)) status = fp4_check_layer_files(loaded->layer, status, &err);
    if (!status) fp4_row_set_hashes(&outcome->row, &loaded->hashes);
    if (status == FP4_ERR_MEMORY && shared->timing.repeats > 0)
        fp4_error_prefix(&err, "a layer with `timing` cannot run in pieces");
    fp4_row_set_status(&outcome->row, status, &err);
    return outcome;
}
