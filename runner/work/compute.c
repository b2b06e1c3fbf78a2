#include "runner/work/compute.h"

#include "kernels/accuracy.h"
#include "kernels/check/spot.h"
#include "runner/plan/sizes.h"

static void record_speed(const fp4_problem *problem, const fp4_times *times, fp4_row *row)
{
    row->weight_quantize_us = times->weight_quantize_us;
    row->input_quantize_us = times->input_quantize_us;
    row->input_and_gemm_us = times->input_and_gemm_us;
    row->gemm_us = times->gemm_us.median;
    row->tflops = 1e-6 * fp4_problem_flops(problem) / row->gemm_us;
    row->gbps = 1e-3 * fp4_problem_bytes(problem) / row->gemm_us;
}

static void record_baseline(const fp4_prepared *shared, fp4_outcome *outcome)
{
    const int count = shared->timing.repeats;
    const fp4_summary summary = fp4_summarize(shared->baseline_us, count);
    FP4_SET_TEXT(outcome->row.baseline, shared->baseline);
    outcome->row.baseline_us = summary.median;
    outcome->row.baseline_p5_us = summary.p5;
    outcome->row.baseline_p95_us = summary.p95;
    outcome->samples[1] = fp4_arena_array(&outcome->arena, count, sizeof(double));
    memcpy(outcome->samples[1], shared->baseline_us, count * sizeof(double));
}

static fp4_status record_roofline(fp4_computer *computer, const fp4_kernel *kernel, fp4_row *row,
                                  fp4_error *err)
{
    if (!computer->has_roofline) {
        const fp4_status status =
            fp4_roofline_measure(&computer->station->device, &computer->roofline, err);
        if (status) return status;
        computer->has_roofline = true;
    }
    row->peak_gbps = computer->roofline.gbps;
    row->peak_tflops = computer->roofline.tflops * kernel->rate;
    if (!isnan(row->peak_tflops))
        row->roofline = fmax(row->tflops / row->peak_tflops, row->gbps / row->peak_gbps);
    return FP4_OK;
}

static fp4_status time_product(fp4_computer *computer, const fp4_prepared *shared,
                               const fp4_product *product, fp4_outcome *outcome, fp4_error *err)
{
    const fp4_timing *timing = &shared->timing;
    fp4_row *row = &outcome->row;
    fp4_times times;
    outcome->samples[0] = fp4_arena_array(&outcome->arena, timing->repeats, sizeof(double));
    fp4_status status = fp4_time_product(product, timing, &times, outcome->samples[0], err);
    if (status) return status;
    record_speed(product->call.problem, &times, row);
    if (timing->repeats == 0) return FP4_OK;

    row->gemm_p5_us = times.gemm_us.p5;
    row->gemm_p95_us = times.gemm_us.p95;
    FP4_SET_TEXT(row->cache, fp4_cache_names[outcome->layer->settings->timing.cache]);
    if (shared->baseline) record_baseline(shared, outcome);
    status = fp4_spot_check(product, err);
    return status ? status : record_roofline(computer, product->kernel, row, err);
}

static fp4_status multiply(fp4_computer *computer, const fp4_prepared *shared,
                           const fp4_problem *problem, fp4_outcome *outcome, fp4_error *err)
{
    const fp4_device *device = &computer->station->device;
    const fp4_kernel *kernel;
    fp4_status status = fp4_kernel_choose(device, problem, computer->station->kernel, &kernel, err);
    if (status) return status;
    FP4_SET_TEXT(outcome->row.kernel, kernel->name);
    outcome->output = fp4_pool_take(&outcome->pool, fp4_output_bytes(problem));
    status = fp4_pool_check(&outcome->pool, err);
    if (status) return status;

    fp4_product product;
    status =
        fp4_product_open(&product, device, kernel, problem, FP4_BEST_VARIANT, outcome->output, err);
    FP4_SET_TEXT(outcome->row.tiling, product.call.plan.tiling);
    if (!status) status = time_product(computer, shared, &product, outcome, err);
    fp4_product_close(&product);
    return status;
}

/* In dB, over powers[first], powers[first + step] and so on below `end`. */
static double sqnr_of(const fp4_power *powers, int first, int step, int end)
{
    fp4_power sum = {0};
    for (int i = first; i < end; i += step) fp4_power_merge(&sum, powers[i]);
    return fp4_sqnr_db(sum);
}

static fp4_status measure_error(const fp4_device *device, const fp4_problem *problem,
                                const float *exact, fp4_outcome *outcome, fp4_error *err)
{
    const int groups = problem->group_count, matrices = problem->weights.count;
    fp4_power *output = fp4_arena_array(&outcome->arena, groups, sizeof *output);
    fp4_power *weights = fp4_arena_array(&outcome->arena, matrices, sizeof *weights);
    fp4_power *inputs = fp4_arena_array(&outcome->arena, problem->inputs.count, sizeof *inputs);
    fp4_status status = fp4_output_power(device, problem, exact, outcome->output, output, err);
    if (!status)
        status = fp4_operand_power(device, &problem->weights, problem->format, weights, err);
    if (!status) status = fp4_operand_power(device, &problem->inputs, problem->format, inputs, err);
    if (status) return status;
    outcome->row.figures.sqnr_db = sqnr_of(output, 0, 1, groups);
    outcome->row.figures.weight_sqnr_db = sqnr_of(weights, 0, 1, matrices);
    outcome->row.figures.input_sqnr_db = sqnr_of(inputs, 0, 1, problem->inputs.count);
    for (int g = 0; g < groups; g++) {
        outcome->groups[g].figures.sqnr_db = fp4_sqnr_db(output[g]);
        outcome->groups[g].figures.weight_sqnr_db = sqnr_of(weights, g, groups, matrices);
    }
    return FP4_OK;
}

static fp4_status keep_quantized(const fp4_device *device, const fp4_problem *problem,
                                 fp4_outcome *outcome, fp4_error *err)
{
    const fp4_operand *operands[] = {&problem->inputs, &problem->weights};
    for (int i = 0; i < 2; i++)
        outcome->quantized[i] =
            fp4_pool_take(&outcome->pool, fp4_canonical_bytes(problem->format, operands[i]));
    const fp4_status status = fp4_pool_check(&outcome->pool, err);
    if (status) return status;
    for (int i = 0; i < 2; i++)
        device->backend->quantize(device, operands[i], problem->format, outcome->quantized[i]);
    return device->backend->finish(device, err);
}

static fp4_status compute(fp4_computer *computer, const fp4_prepared *shared, fp4_outcome *outcome,
                          fp4_error *err)
{
    const fp4_device *device = &computer->station->device;
    const fp4_settings *settings = outcome->layer->settings;
    fp4_problem problem = shared->loaded->problem;
    problem.format = settings->recipes[outcome->recipe].base->format;
    outcome->groups = fp4_arena_array(&outcome->arena, problem.group_count, sizeof(fp4_group_row));
    for (int g = 0; g < problem.group_count; g++) {
        fp4_table_clear(&fp4_groups_table, &outcome->groups[g]);
        outcome->groups[g].rows = problem.groups[g].m;
    }

    fp4_status status = multiply(computer, shared, &problem, outcome, err);
    if (!status && shared->exact)
        status = measure_error(device, &problem, shared->exact, outcome, err);
    if (!status && (settings->save & FP4_SAVE_QUANTIZED))
        status = keep_quantized(device, &problem, outcome, err);
    if (!status) fp4_outcome_pack(outcome, &problem);
    return status;
}

fp4_outcome *fp4_compute(fp4_computer *computer, const fp4_prepared *shared, int recipe)
{
    const fp4_loaded *loaded = shared->loaded;
    fp4_outcome *outcome = fp4_outcome_new(&computer->station->device, loaded->layer, recipe);
    outcome->row.rank = computer->station->world.rank;
    outcome->row.read_s = recipe == 0 ? loaded->read_s : 0;
    outcome->row.read_bytes = recipe == 0 ? (int64_t)fp4_layer_read_bytes(loaded->layer) : 0;
    fp4_error err = loaded->failure;
    const fp4_status status =
        loaded->status ? loaded->status : compute(computer, shared, outcome, &err);
    fp4_row_settle(&outcome->row, status, &err);
    return outcome;
}
