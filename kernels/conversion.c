#include "kernels/conversion.h"

#include <stdlib.h>

enum { SIGN_SAMPLES = 256, LEAST_SIGN_SAMPLES = 16 }; /* in all, and of each matrix */

/* Gives each matrix's range. */
static fp4_status fetch_ranges(const fp4_operand *operand, fp4_queue *queue, fp4_range *ranges,
                               fp4_error *err)
{
    const int64_t count = (int64_t)operand->count * operand->partial_count;
    fp4_range *partials = NULL;
    const fp4_status status = fp4_fetch(queue, operand->partials, count * (int64_t)sizeof *partials,
                                        (void **)&partials, err);
    memset(ranges, 0, operand->count * sizeof *ranges);
    for (int64_t i = 0; !status && i < count; i++) {
        fp4_range *range = &ranges[i / operand->partial_count];
        *range = fp4_range_union(*range, partials[i]);
    }
    free(partials);
    return status;
}

static bool has_values(const fp4_conversion *conversion)
{
    return conversion->source.data || !conversion->stored;
}

fp4_status fp4_conversion_scan(fp4_conversion *conversion, fp4_queue *queue, fp4_error *err)
{
    fp4_operand *source = &conversion->source;
    conversion->result_pool.device = conversion->pool.device;
    fp4_status status = fp4_operand_upload(source, &conversion->pool, err);
    conversion->ranges = fp4_host_array(source->count, sizeof(fp4_range), &status, err);
    conversion->scalings = fp4_host_array(source->count, sizeof(fp4_scaling), &status, err);
    uint8_t *findings = fp4_pool_take(&conversion->pool, fp4_scan_bytes(source));
    if (!status) status = fp4_pool_check(&conversion->pool, err);
    if (status) return status;
    fp4_operand_bind_scan(source, findings);
    if (!has_values(conversion)) return FP4_OK;
    queue->device->backend->route_and_scan(queue, NULL, source, conversion->hadamard);
    return fetch_ranges(source, queue, conversion->ranges, err);
}

static float maximum_of(const fp4_conversion *conversion, const float *maxima, int index)
{
    return maxima && maxima[index] > 0 ? maxima[index]
                                       : fp4_from_bf16(conversion->ranges[index].amax);
}

fp4_status fp4_conversion_set_maxima(fp4_conversion *conversion, const float *maxima, bool in_pairs,
                                     fp4_error *err)
{
    const fp4_operand *source = &conversion->source;
    const bool scaled = fp4_recipe_scales_tensors(&fp4_recipes[source->rule]);
    for (int i = 0; i < source->count; i++) {
        const int partner = in_pairs && scaled ? (i + source->count / 2) % source->count : i;
        conversion->scalings[i] =
            fp4_scaling_of(source->rule, fmaxf(maximum_of(conversion, maxima, i),
                                               maximum_of(conversion, maxima, partner)));
        if (!conversion->stored || !scaled) continue;
        const float scale = conversion->stored[i].tensor_scale;
        conversion->scalings[i] = (fp4_scaling){scale * fp4_recipes[FP4_NVFP4].top, {scale}, scale};
    }
    const fp4_device *device = conversion->pool.device;
    return device->backend->upload(device, source->scalings, conversion->scalings,
                                   source->count * sizeof(fp4_scaling), err);
}

fp4_status fp4_conversion_open(fp4_conversion *conversion, fp4_queue *queue,
                               const fp4_operand *values, const fp4_recipe *recipe, int hadamard,
                               const float *maxima, fp4_error *err)
{
    *conversion = (fp4_conversion){.hadamard = hadamard, .pool.device = queue->device};
    fp4_status status = fp4_operand_start_as(&conversion->source, values, recipe, err);
    if (!status) status = fp4_conversion_scan(conversion, queue, err);
    return status ? status : fp4_conversion_set_maxima(conversion, maxima, false, err);
}

bool fp4_conversion_is_plain(const fp4_conversion *conversion)
{
    const fp4_rule rule = conversion->source.rule;
    return (fp4_rule_is_plain(rule) || rule == FP4_RULE_NONE) && !conversion->hadamard &&
           !conversion->stored && !conversion->fitted;
}

static void queue_conversion(const fp4_conversion *conversion, fp4_queue *queue)
{
    const fp4_backend *backend = queue->device->backend;
    const fp4_operand *result = &conversion->result;
    if (!conversion->stored && !conversion->fitted)
        backend->convert(queue, &conversion->source, result, conversion->hadamard);
    for (int i = 0; conversion->stored && i < result->count; i++) {
        const fp4_matrix to = fp4_host_matrix(result, i);
        const int64_t blocks = to.rows * fp4_row_blocks(to.format, to.k);
        backend->copy(queue, to.codes, conversion->stored[i].codes,
                      fp4_code_bytes(to.format, blocks));
        backend->copy(queue, to.scales, conversion->stored[i].scales, blocks);
    }
}

fp4_status fp4_convert(fp4_conversion *conversion, fp4_queue *queue, fp4_error *err)
{
    fp4_operand *result = &conversion->result;
    if (result->count) return FP4_OK;
    fp4_status status =
        fp4_operand_start_converted(result, &conversion->source, conversion->hadamard, err);
    if (!status) status = fp4_operand_upload(result, &conversion->pool, err);
    uint8_t *data = fp4_pool_take(&conversion->result_pool, fp4_converted_bytes(result));
    if (!status) status = fp4_pool_check(&conversion->result_pool, err);
    if (status) return status;
    fp4_operand_bind_converted(result, &conversion->source, data);
    queue_conversion(conversion, queue);
    /* A caller may close it at once, and another stream may then be given its memory. */
    return queue->device->backend->finish(queue, err);
}

static bool is_mxfp4(const fp4_operand *operand)
{
    return fp4_rule_is_fp4(operand->rule) && operand->format == FP4_MXFP4;
}

/* MXFP4 kernels go by the scales that the recipe has chosen, and stored scales may be invalid. */
static bool scans_result(const fp4_conversion *conversion)
{
    return !fp4_conversion_is_plain(conversion) &&
           (conversion->stored || is_mxfp4(&conversion->source));
}

/* Trained weights have a mean sign under 0.01, and neighbouring rows whose signs have a correlation
 * of about 0.05. The second term of each limit is what chance gives so few samples. */
static bool signs_agree(const fp4_signs *samples, int count)
{
    double values = 0, signs = 0, squares = 0;
    for (const fp4_signs *sample = samples; sample < samples + count; sample++) {
        values += sample->count;
        signs += sample->sum_of_signs / 2.0;
        squares += pow(sample->sum_of_products, 2) / fmax(sample->count, 1);
    }
    return fabs(signs) > 0.03 * values + 3 * sqrt(values) || squares > 0.04 * values + 4 * count;
}

static fp4_status sample_signs(const fp4_operand *weights, fp4_queue *queue, bool *agree,
                               fp4_error *err)
{
    const int each = (int)fp4_max(SIGN_SAMPLES / weights->count, LEAST_SIGN_SAMPLES);
    fp4_map map = {FP4_MAP_SIGNS, weights->count,
                   fp4_min(each, fp4_ceil_div(weights->most_rows, 2)), .operand = *weights};
    const int64_t bytes = map.rows * map.columns * (int64_t)sizeof(fp4_signs);
    fp4_pool pool = {.device = queue->device};
    map.to = fp4_pool_take(&pool, bytes);
    fp4_signs *samples = NULL;
    fp4_status status = fp4_pool_check(&pool, err);
    if (!status) queue->device->backend->map(queue, &map);
    if (!status) status = fp4_fetch(queue, map.to, bytes, (void **)&samples, err);
    for (int i = 0; !status && i < weights->count; i++)
        *agree |= signs_agree(samples + i * map.columns, (int)map.columns);
    free(samples);
    fp4_pool_release(&pool);
    return status;
}

static fp4_status scan_result(fp4_conversion *conversion, fp4_queue *queue, fp4_error *err)
{
    queue->device->backend->route_and_scan(queue, NULL, &conversion->result, 0);
    const fp4_status status = fetch_ranges(&conversion->result, queue, conversion->ranges, err);
    if (status || has_values(conversion)) return status;
    return fp4_conversion_set_maxima(conversion, NULL, false, err);
}

fp4_status fp4_conversion_examine(fp4_conversion *conversion, fp4_queue *queue, fp4_error *err)
{
    fp4_weight_facts *facts = &conversion->facts;
    const bool plain = fp4_conversion_is_plain(conversion);
    const fp4_operand *weights = plain ? &conversion->source : &conversion->result;
    *facts = (fp4_weight_facts){conversion->scalings};
    fp4_status status = plain ? FP4_OK : fp4_convert(conversion, queue, err);
    if (!status && scans_result(conversion)) status = scan_result(conversion, queue, err);
    for (int i = 0; !status && i < weights->count; i++) {
        const fp4_range range = conversion->ranges[i];
        facts->spread = (int)fp4_max(facts->spread, range.spread);
        facts->extreme |= fp4_is_extreme(conversion->scalings[i].amax) ||
                          fp4_is_extreme(fp4_from_bf16(range.amax));
    }
    if (status || !is_mxfp4(weights)) return status;
    return sample_signs(weights, queue, &facts->signs_agree, err);
}

void fp4_conversion_repeat(const fp4_conversion *conversion, fp4_queue *queue, bool converts)
{
    const fp4_backend *backend = queue->device->backend;
    const bool rescans = scans_result(conversion);
    /* The second scan gives all that a recipe without a tensor scale needs of the first. */
    if (!rescans) backend->route_and_scan(queue, NULL, &conversion->source, conversion->hadamard);
    if (converts) queue_conversion(conversion, queue);
    if (rescans) backend->route_and_scan(queue, NULL, &conversion->result, 0);
}

fp4_status fp4_conversion_errors(const fp4_conversion *conversion, fp4_queue *queue,
                                 fp4_errors **rows, fp4_error *err)
{
    const int64_t bytes = conversion->result.rows * (int64_t)sizeof **rows;
    fp4_pool pool = {.device = queue->device};
    fp4_errors *found = fp4_pool_take(&pool, bytes);
    fp4_status status = fp4_pool_check(&pool, err);
    if (!status)
        queue->device->backend->measure(queue, &conversion->source, &conversion->result,
                                        conversion->hadamard, found);
    if (!status) status = fp4_fetch(queue, found, bytes, (void **)rows, err);
    fp4_pool_release(&pool);
    return status;
}

void fp4_conversion_close(fp4_conversion *conversion)
{
    fp4_operand_free(&conversion->source);
    fp4_operand_free(&conversion->result);
    fp4_pool_release(&conversion->pool);
    fp4_pool_release(&conversion->result_pool);
    free(conversion->stored);
    free(conversion->ranges);
    free(conversion->scalings);
    *conversion = (fp4_conversion){0};
}
