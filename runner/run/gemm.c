#include "runner/run/gemm.h"

#include "kernels/check/spot.h"
#include "kernels/device.h"
#include "runner/plan/plan.h"
#include "runner/ranks/signals.h"

/* Kernels for one format take plain operands as they are. */
static fp4_status take_operand(const fp4_quant_context *quant, fp4_conversion *conversion,
                               bool mixed, const fp4_timing_totals *totals, fp4_operand *operand,
                               double *us, fp4_error *err)
{
    *operand = *conversion->source;
    if (mixed ? fp4_is_untouched(conversion) : fp4_conversion_is_plain(conversion)) return FP4_OK;
    fp4_status status = fp4_ensure_converted(quant, conversion, err);
    *operand = conversion->result;
    const fp4_timed work = {.run = fp4_conversion_repeat, .context = conversion, .turns = 1};
    if (!status && totals->timing)
        status = fp4_time_briefly(quant->pool->device, work, totals->timing, us, err);
    return status;
}

static fp4_status time_product(const fp4_product *product, fp4_timing_totals *totals,
                               fp4_error *err)
{
    const int count = (int)fp4_max(totals->timing->repeats, 1);
    double *samples = fp4_calloc(count, sizeof *samples);
    fp4_times times = {0};
    fp4_status status = fp4_time_product(product, totals->timing, &times, samples, err);
    if (!status && totals->timing->repeats > 0) status = fp4_spot_check(product, err);
    if (!status && totals->sustained.trace)
        status = fp4_sustain(product, totals->timing, &totals->sustained, samples, err);
    for (int i = 0; i < count; i++) totals->samples_us[i] += samples[i];
    totals->times.weight_quantize_us += times.weight_quantize_us;
    totals->times.input_quantize_us += times.input_quantize_us;
    totals->times.input_and_gemm_us += times.input_and_gemm_us;
    free(samples);
    return status;
}

static fp4_status multiply(const fp4_quant_context *quant, const fp4_problem *problem, bool mixed,
                           fp4_timing_totals *totals, void **output, fp4_error *err)
{
    const fp4_device *device = quant->pool->device;
    const fp4_kernel *kernel = device->backend->mixed;
    fp4_status status = FP4_OK;
    if (!mixed) {
        status = fp4_kernel_choose(device, problem, totals->wanted, &kernel, err);
        if (status && totals->may_substitute)
            status = fp4_kernel_choose(device, problem, NULL, &kernel, err);
    } else if (!fp4_kernel_is_named(kernel, totals->wanted))
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "kernel %s needs both operands in one FP4 format; leave out --kernel",
                          totals->wanted);
    if (!status) *output = fp4_pool_take(quant->pool, fp4_output_bytes(problem));
    if (!status) status = fp4_pool_check(quant->pool, err);
    if (status) return status;

    fp4_product product;
    status = fp4_product_open(&product, device, kernel, problem, FP4_BEST_VARIANT, *output, err);
    if (!totals->kernel) memcpy(totals->tiling, product.call.plan.tiling, sizeof totals->tiling);
    if (!totals->kernel) totals->kernel = kernel;
    if (!status)
        status =
            totals->timing ? time_product(&product, totals, err) : fp4_product_run(&product, err);
    fp4_product_close(&product);
    fp4_note_activity();
    return status;
}

/* Kernels add no bias, and have two of the activations. Otherwise they leave fp32 sums. */
static bool needs_finish(const fp4_loaded *loaded, const fp4_gemm_plan *gemm)
{
    const bool dual = gemm->sides == 2;
    return loaded->biases[gemm->biases] ||
           (dual && (loaded->biases[FP4_UP_BIAS] ||
                     loaded->layer->settings->activation == FP4_SWIGLU_CLAMPED));
}

/* With K padded for the rotation and, if `apart`, the up sides as further plain groups. */
static void set_groups(const fp4_quant_context *quant, fp4_problem *problem, bool apart)
{
    const int count = problem->group_count, copies = apart ? problem->sides : 1;
    const int64_t outputs = fp4_output_count(problem);
    fp4_group *groups = fp4_arena_array(quant->arena, (size_t)copies * count, sizeof *groups);
    for (int g = 0; g < copies * count; g++) {
        groups[g] = problem->groups[g % count];
        groups[g].k = fp4_round_up(groups[g].k, fp4_max(quant->recipe->hadamard, 1));
        groups[g].output += g / count * outputs;
    }
    problem->groups = groups;
    problem->group_count *= copies;
    problem->sides /= copies;
    if (apart) problem->output_type = FP4_FP32;
}

static fp4_status finish(const fp4_quant_context *quant, const fp4_gemm_plan *gemm,
                         const fp4_problem *whole, const float *sums, void **output, fp4_error *err)
{
    const fp4_device *device = quant->pool->device;
    const float *bias = quant->loaded->biases[gemm->biases];
    const float *up_bias = gemm->sides == 2 ? quant->loaded->biases[FP4_UP_BIAS] : NULL;
    char *to = *output = fp4_pool_take(quant->pool, fp4_output_bytes(whole));
    const fp4_status status = fp4_pool_check(quant->pool, err);
    if (status) return status;
    for (const fp4_group *group = whole->groups; group < whole->groups + whole->group_count;
         group++) {
        const float *up = gemm->sides == 2 ? sums + fp4_output_count(whole) + group->output : NULL;
        const fp4_step step = {FP4_STEP_FINISH,
                               group->m,
                               group->n,
                               to + group->output * fp4_type_size(whole->output_type),
                               sums + group->output,
                               whole->output_type,
                               .finish = {up, bias, up_bias, whole->activation}};
        device->backend->map(device, &step);
        if (bias) bias += group->n;
        if (up_bias) up_bias += group->n;
    }
    return device->backend->finish(device, err);
}

fp4_status fp4_run_gemm(const fp4_quant_context *quant, int gemm, fp4_conversion *inputs,
                        fp4_conversion *weights, fp4_type type, fp4_timing_totals *totals,
                        void **output, fp4_error *err)
{
    const fp4_gemm_plan *own = &quant->loaded->layer->gemms[gemm];
    const bool mixed = fp4_recipes_are_mixed(inputs->recipe, weights->recipe);
    const bool apart = needs_finish(quant->loaded, own);
    fp4_problem whole = fp4_gemm_problem(quant->loaded->layer, gemm);
    whole.format = weights->recipe->format;
    whole.output_type = type;
    fp4_problem problem = whole;
    set_groups(quant, &problem, apart);

    double input_us = 0, weight_us = 0;
    fp4_status status = take_operand(quant, inputs, mixed, totals, &problem.inputs, &input_us, err);
    if (!status)
        status = take_operand(quant, weights, mixed, totals, &problem.weights, &weight_us, err);
    totals->times.weight_quantize_us += weight_us;
    totals->times.input_quantize_us += input_us;
    totals->times.input_and_gemm_us += input_us;
    totals->products++;
    totals->flops += fp4_problem_flops(&whole);
    totals->bytes += mixed ? NAN : fp4_problem_bytes(&whole);
    if (!status) status = multiply(quant, &problem, mixed, totals, output, err);
    return status || !apart ? status : finish(quant, own, &whole, *output, output, err);
}
