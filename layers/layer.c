#include "layers/layer.h"

#include <stdlib.h>

#include "kernels/tuning.h"

/* An mlp's middle is bf16, and the rows of experts are added up from fp32. */
static fp4_type gemm_output_type(const fp4_layer *layer, int index)
{
    if (index < layer->gemm_count - 1) return FP4_BF16;
    return layer->grouping == FP4_TOP_K ? FP4_FP32 : layer->output_type;
}

/* Most slots of a token that has come from another rank are for experts elsewhere. */
static int64_t most_rows(const fp4_layer *layer, const fp4_layer_desc *desc)
{
    if (!layer->exchange || !desc->group_rows) return fp4_expert_tokens(desc) * layer->top_k;
    int64_t rows = 0;
    for (int g = 0; g < desc->weights->groups; g++) rows += desc->group_rows[g];
    return rows;
}

static fp4_status start_gemm(fp4_layer *layer, const fp4_layer_desc *desc,
                             const fp4_weights *weights, int index, fp4_error *err)
{
    const float amax = index ? desc->middle_amax : desc->input_amax;
    fp4_status status = FP4_OK;
    float *same = amax > 0 ? fp4_host_array(weights->groups, sizeof *same, &status, err) : NULL;
    for (int g = 0; same && g < weights->groups; g++) same[g] = amax;
    const float *each = index ? desc->middle_amaxes : desc->input_amaxes;
    fp4_gemm_spec spec = weights->spec;
    spec.activation = desc->activation;
    spec.output_type = gemm_output_type(layer, index);
    spec.input_maxima = each ? each : same;
    spec.routed = desc->grouping == FP4_TOP_K;
    spec.separate_inputs = desc->grouping == FP4_SEPARATE_INPUTS;
    spec.group_rows = desc->group_rows;
    spec.most_rows = most_rows(layer, desc);
    spec.input_rows = index ? spec.most_rows : fp4_expert_tokens(desc);
    spec.inputs_converted = layer->exchange && index == 0 && layer->exchange->converts;
    spec.scalings_given = layer->exchange && layer->exchange->shares_maximum[index];
    if (!status)
        status = fp4_gemm_start(&layer->gemms[index].gemm, layer->context->device, &spec, err);
    free(same);
    return status;
}

/* Weights in the canonical layout may go to any kernel but one that would have packed them. */
static const char *refusal(const fp4_kernel *kernel, const fp4_device *device, const void *gemm)
{
    const char *why = fp4_gemm_refusal(kernel, device, gemm);
    return why || !kernel->pack_weights || kernel->needs_fixed_sizes
               ? why
               : "the weights are not packed for it";
}

static fp4_status choose_kernel(const fp4_weights *weights, const fp4_gemm *gemm,
                                const fp4_kernel **kernel, fp4_error *err)
{
    const fp4_device *device = weights->context->device;
    *kernel = weights->packed.kernel;
    if (!*kernel)
        return fp4_kernel_choose(device, weights->wanted_kernel, refusal, gemm, kernel, err);
    const char *why = fp4_gemm_refusal(*kernel, device, gemm);
    if (!why) return FP4_OK;
    return fp4_refuse(err, "kernel %s: %s; run fewer tokens at a time", (*kernel)->name, why);
}

/* The runner keeps what its weights were packed from, so a layer can pack them anew. */
static const char *tuned_refusal(const fp4_kernel *kernel, const fp4_device *device,
                                 const void *gemm)
{
    return kernel->pack_weights ? fp4_gemm_refusal(kernel, device, gemm) : "it packs no weights";
}

/* Gives the variant of the tuning, and its kernel, as far as the weights and the caller allow. */
static int follow_tuning(const fp4_weights *weights, fp4_gemm *gemm, const fp4_kernel **kernel)
{
    const fp4_tuning_choice *choice = fp4_tuned_choice(gemm);
    const fp4_kernel *other = NULL;
    fp4_error unused;
    fp4_kernel_test *test = weights->packed.kernel ? tuned_refusal : refusal;
    if (choice && (!weights->packed.kernel || weights->context->observed) &&
        !fp4_kernel_choose(weights->context->device, choice->kernel, test, gemm, &other, &unused) &&
        fp4_kernel_is_named(other, weights->wanted_kernel))
        *kernel = other;
    gemm->tuned = choice && strcmp((*kernel)->name, choice->kernel) == 0;
    return gemm->tuned ? choice->variant : FP4_BEST_VARIANT;
}

static fp4_status plan_gemm(fp4_layer *layer, const fp4_weights *weights, fp4_layer_gemm *own,
                            fp4_queue *queue, fp4_error *err)
{
    const fp4_kernel *kernel = NULL;
    fp4_status status = choose_kernel(weights, &own->gemm, &kernel, err);
    if (status) return status;
    const int variant = follow_tuning(weights, &own->gemm, &kernel);
    status = fp4_plan_gemm(&own->gemm, queue, kernel, variant, err);
    if (status) return status;
    own->workspace_at = fp4_take_room(&layer->workspace_bytes, own->gemm.workspace_bytes);
    own->weights = weights->packed;
    if (own->weights.kernel == kernel) return FP4_OK;
    if (kernel->pack_weights)
        return fp4_pack_for(&own->gemm, queue, &layer->pool, &own->weights, err);
    own->weights = (fp4_packed_weights){kernel, own->gemm.problem.weights.data};
    return FP4_OK;
}

static int64_t most_output_bytes(const fp4_layer *layer, int index)
{
    const fp4_problem *problem = &layer->gemms[index].gemm.problem;
    if (layer->grouping == FP4_SEPARATE_INPUTS) return fp4_output_bytes(problem);
    return problem->most_rows * problem->groups->n * fp4_type_size(problem->output_type);
}

static void lay_out_workspace(fp4_layer *layer)
{
    const fp4_problem *problem = &layer->gemms->gemm.problem;
    const int maps = layer->grouping == FP4_TOP_K ? 3 : layer->grouping == FP4_GROUP_SIZES;
    int64_t *bytes = &layer->workspace_bytes;
    layer->offsets_at = fp4_take_room(bytes, (problem->group_count + 1) * (int64_t)sizeof(int32_t));
    const int64_t slots = problem->inputs.rows * layer->top_k;
    for (int i = 0; i < maps; i++)
        layer->row_maps_at[i] = fp4_take_room(bytes, slots * (int64_t)sizeof(int32_t));
    if (layer->gemm_count > 1) layer->middle_at = fp4_take_room(bytes, most_output_bytes(layer, 0));
    if (layer->grouping == FP4_TOP_K)
        layer->rows_at = fp4_take_room(bytes, most_output_bytes(layer, layer->gemm_count - 1));
}

static fp4_status build(fp4_layer *layer, const fp4_layer_desc *desc, fp4_queue *queue,
                        fp4_error *err)
{
    fp4_status status = FP4_OK;
    if (fp4_is_spread(desc))
        layer->exchange = fp4_host_array(1, sizeof *layer->exchange, &status, err);
    if (layer->exchange)
        status =
            fp4_plan_exchange(layer->exchange, desc, &layer->pool, &layer->workspace_bytes, err);
    if (!status) status = start_gemm(layer, desc, desc->weights, 0, err);
    if (!status) status = plan_gemm(layer, desc->weights, &layer->gemms[0], queue, err);
    if (!status && desc->down) {
        status = start_gemm(layer, desc, desc->down, 1, err);
        if (!status) status = plan_gemm(layer, desc->down, &layer->gemms[1], queue, err);
    }
    if (!status && desc->group_rows && desc->grouping != FP4_TOP_K)
        status =
            fp4_fixed_row_map(&layer->gemms->gemm.problem, &layer->pool, &layer->fixed_rows, err);
    if (status) return status;
    lay_out_workspace(layer);
    return fp4_queueing_status(queue, err);
}

fp4_status fp4_layer_create(fp4_context *context, const fp4_layer_desc *desc, fp4_layer **layer,
                            fp4_error *err)
{
    fp4_error unused;
    if (!err) err = &unused;
    if (!context || !layer)
        return fp4_refuse(err, "the context, or the place for the layer, is NULL");
    fp4_status status = fp4_check_layer_desc(context, desc, err);
    fp4_layer *made = fp4_host_array(1, sizeof *made, &status, err);
    if (status) return status;
    *made = (fp4_layer){.context = context,
                        .grouping = desc->grouping,
                        .top_k = desc->grouping == FP4_TOP_K ? desc->top_k : 1,
                        .max_tokens = desc->max_tokens,
                        .output_type = desc->output_type,
                        .gemm_count = desc->down ? 2 : 1,
                        .pool.device = context->device};
    fp4_entry entry;
    fp4_enter(&entry, context, context->device->stream);
    status = build(made, desc, &entry.queue, err);
    if (status)
        fp4_layer_destroy(made);
    else
        *layer = made;
    return fp4_leave(&entry, status);
}

void fp4_layer_destroy(fp4_layer *layer)
{
    if (!layer) return;
    fp4_entry entry;
    fp4_enter(&entry, layer->context, NULL);
    for (int i = 0; i < layer->gemm_count; i++) fp4_gemm_close(&layer->gemms[i].gemm);
    if (layer->exchange) fp4_exchange_plan_free(layer->exchange);
    free(layer->exchange);
    fp4_pool_release(&layer->pool);
    free(layer);
    fp4_leave(&entry, FP4_OK);
}

/* A run begins at the first aligned address in it. */
size_t fp4_layer_workspace_size(const fp4_layer *layer)
{
    return layer ? (size_t)layer->workspace_bytes + FP4_ALIGNMENT : 0;
}

const char *fp4_layer_kernel(const fp4_layer *layer, int gemm)
{
    return layer && gemm >= 0 && gemm < layer->gemm_count ? layer->gemms[gemm].gemm.kernel->name
                                                          : NULL;
}
