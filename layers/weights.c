#include "layers/weights.h"

#include <stdlib.h>

#include "layers/fit.h"

static fp4_status take_matrices(fp4_weights *weights, const fp4_weights_desc *desc,
                                const fp4_recipe *recipe, fp4_error *err)
{
    fp4_conversion *conversion = &weights->conversion;
    const int count = fp4_matrices_in(desc);
    fp4_status status = fp4_operand_start(&conversion->source, count, recipe, err);
    if (desc->matrices->codes)
        conversion->stored = fp4_host_array(count, sizeof(fp4_stored_codes), &status, err);
    for (int i = 0; !status && i < count; i++) {
        const fp4_weight_matrix *own = fp4_matrix_of(desc, i);
        fp4_operand_add(&conversion->source, own->values, own->n, own->k,
                        own->stride ? own->stride : own->k);
        weights->one_shape &= own->n == desc->matrices->n && own->k == desc->matrices->k;
        if (conversion->stored)
            conversion->stored[i] = (fp4_stored_codes){own->codes, own->scales, own->tensor_scale};
    }
    return status;
}

static fp4_status refuse_not_finite(const fp4_weights *weights, fp4_error *err)
{
    for (int i = 0; i < weights->conversion.source.count; i++)
        if (weights->conversion.ranges[i].not_finite)
            return fp4_refuse(err, "%s[%d] has NaN or Inf; replace them",
                              i < weights->groups ? "matrices" : "up", i % weights->groups);
    return FP4_OK;
}

static fp4_status examine(fp4_weights *weights, const fp4_weights_desc *desc,
                          const fp4_recipe *recipe, fp4_queue *queue, fp4_error *err)
{
    fp4_conversion *conversion = &weights->conversion;
    fp4_status status = fp4_conversion_scan(conversion, queue, err);
    if (!status) status = refuse_not_finite(weights, err);
    float *maxima = fp4_host_array(fp4_matrices_in(desc), sizeof *maxima, &status, err);
    for (int i = 0; !status && i < fp4_matrices_in(desc); i++)
        maxima[i] = fp4_matrix_of(desc, i)->amax;
    if (!status)
        status = fp4_conversion_set_maxima(conversion, maxima, desc->shared_scale && desc->up, err);
    free(maxima);
    if (!status && fp4_needs_fitting(desc, recipe))
        status = fp4_fit_weights(conversion, desc, queue, &weights->fallbacks, err);
    if (!status) status = fp4_conversion_examine(conversion, queue, err);
    return status ? status : refuse_not_finite(weights, err); /* stored scales are scanned last */
}

static fp4_status copy_biases(fp4_weights *weights, const fp4_weights_desc *desc, fp4_queue *queue,
                              fp4_error *err)
{
    const fp4_backend *backend = queue->device->backend;
    const fp4_operand *source = &weights->conversion.source;
    float *all = NULL;
    for (int i = 0; i < source->count; i++) {
        const fp4_weight_matrix *own = fp4_matrix_of(desc, i);
        if (!own->bias) continue;
        if (!all) {
            weights->spec.biases = all =
                fp4_pool_take(&weights->pool, source->rows * (int64_t)sizeof *all);
            if (!all) break;
            backend->fill(queue, all, 0, source->rows * sizeof *all);
        }
        backend->copy(queue, all + fp4_extent_of(source, i).first_row, own->bias,
                      own->n * sizeof *all);
    }
    return fp4_pool_check(&weights->pool, err);
}

fp4_status fp4_pack_for(const fp4_gemm *gemm, fp4_queue *queue, fp4_pool *pool,
                        fp4_packed_weights *packed, fp4_error *err)
{
    *packed = (fp4_packed_weights){gemm->kernel, fp4_pool_take(pool, gemm->plan.weight_bytes)};
    const fp4_status status = fp4_pool_check(pool, err);
    if (status) return status;
    fp4_gemm_pack_weights(gemm, queue, packed->data);
    return queue->device->backend->finish(queue, err);
}

/* A kernel that needs the groups' rows cannot be judged before there is a layer. */
static const char *refusal(const fp4_kernel *kernel, const fp4_device *device, const void *gemm)
{
    const bool fits = kernel->takes_mixed == fp4_is_mixed(&((const fp4_gemm *)gemm)->problem);
    return kernel->needs_fixed_sizes && fits ? kernel->refuses(device, NULL)
                                             : fp4_gemm_refusal(kernel, device, gemm);
}

static fp4_status pack(fp4_weights *weights, fp4_queue *queue, fp4_error *err)
{
    fp4_conversion *conversion = &weights->conversion;
    fp4_gemm_spec spec = weights->spec;
    spec.separate_inputs = !weights->one_shape;
    const fp4_kernel *kernel = NULL;
    fp4_status status = fp4_gemm_start(&weights->packing, queue->device, &spec, err);
    if (!status)
        status = fp4_kernel_choose(queue->device, weights->wanted_kernel, refusal,
                                   &weights->packing, &kernel, err);
    if (status) return status;
    const bool observed = weights->context->observed;
    if (!kernel->pack_weights || kernel->needs_fixed_sizes) {
        const bool in_place = observed && conversion->source.rule == FP4_RULE_NONE;
        return in_place ? FP4_OK : fp4_convert(conversion, queue, err);
    }
    status = fp4_plan_gemm(&weights->packing, queue, kernel, FP4_BEST_VARIANT, err);
    if (!status)
        status = fp4_pack_for(&weights->packing, queue, &weights->pool, &weights->packed, err);
    if (!status && !observed) fp4_pool_release(&conversion->result_pool);
    return status;
}

static fp4_status fill(fp4_weights *weights, const fp4_weights_desc *desc, fp4_queue *queue,
                       fp4_error *err)
{
    const fp4_recipe *recipe = NULL;
    fp4_status status = fp4_find_recipes(desc, &recipe, &weights->spec.input_recipe, err);
    if (desc->kernel) {
        weights->wanted_kernel = fp4_host_array((int64_t)strlen(desc->kernel) + 1, 1, &status, err);
        if (!status) memcpy(weights->wanted_kernel, desc->kernel, strlen(desc->kernel) + 1);
    }
    if (!status) status = take_matrices(weights, desc, recipe, err);
    if (!status) status = examine(weights, desc, recipe, queue, err);
    if (!status) status = copy_biases(weights, desc, queue, err);
    if (!status) status = pack(weights, queue, err);
    fp4_error later;
    const fp4_status finished = queue->device->backend->finish(queue, status ? &later : err);
    return status ? status : finished;
}

fp4_status fp4_weights_pack(fp4_context *context, const fp4_weights_desc *desc, fp4_stream stream,
                            fp4_weights **weights, fp4_error *err)
{
    fp4_error unused;
    if (!err) err = &unused;
    if (!context || !weights)
        return fp4_refuse(err, "the context, or the place for the weights, is NULL");
    fp4_status status = fp4_check_weights_desc(desc, err);
    fp4_weights *made = fp4_host_array(1, sizeof *made, &status, err);
    if (status) return status;
    *made =
        (fp4_weights){.context = context,
                      .groups = fp4_groups_in(desc),
                      .one_shape = true,
                      .conversion = {.hadamard = desc->hadamard, .pool.device = context->device},
                      .spec = {.weights = &made->conversion,
                               .sides = desc->up ? 2 : 1,
                               .extreme_inputs = desc->extreme_inputs},
                      .pool.device = context->device};
    fp4_entry entry;
    fp4_enter(&entry, context, stream);
    status = fill(made, desc, &entry.queue, err);
    if (status)
        fp4_weights_destroy(made);
    else
        *weights = made;
    return fp4_leave(&entry, status);
}

void fp4_weights_destroy(fp4_weights *weights)
{
    if (!weights) return;
    fp4_entry entry;
    fp4_enter(&entry, weights->context, NULL);
    fp4_gemm_close(&weights->packing);
    fp4_conversion_close(&weights->conversion);
    fp4_pool_release(&weights->pool);
    free(weights->wanted_kernel);
    free(weights);
    fp4_leave(&entry, FP4_OK);
}

uint32_t fp4_weights_fallbacks(const fp4_weights *weights)
{
    return weights ? weights->fallbacks : 0;
}
