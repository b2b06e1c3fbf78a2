/* The tensors that are not bf16: biases and routing. */
#include "runner/run/load.h"

/* For free(), whatever the status. `used` marks the values that matter, if it is not NULL. */
static float *read_finite(const fp4_argument *argument, int t, const int64_t *used,
                          fp4_status *status, fp4_error *err)
{
    const fp4_tensor *tensor = &argument->tensors[t];
    const int64_t count = fp4_dims_count(&tensor->dims);
    float *values = fp4_calloc(count, sizeof *values);
    if (!*status) *status = tensor->source->read_fp32(tensor, values, err);
    for (int64_t i = 0; !*status && i < count; i++) {
        if (isfinite(values[i]) || (used && used[i] < 0)) continue;
        const fp4_dims index = fp4_dims_locate(&tensor->dims, i);
        *status =
            fp4_fail(err, FP4_ERR_INPUT, "%s %s has %s at %s; replace it in %s", argument->setting,
                     argument->references[t], isnan(values[i]) ? "NaN" : "Inf",
                     fp4_dims_format(&index).text, tensor->source->path);
    }
    return values;
}

static fp4_status load_bias(fp4_loaded *loaded, fp4_role role, fp4_error *err)
{
    const fp4_argument *bias = &loaded->layer->arguments[role];
    const bool interleaved =
        bias->fused && loaded->layer->settings->gate_up_order == FP4_INTERLEAVED;
    fp4_status status = FP4_OK;
    float *all = NULL;
    int64_t count = 0;
    for (int t = 0; t < bias->count; t++) {
        const int64_t stored = fp4_dims_columns(&bias->tensors[t].dims),
                      n = stored / (bias->fused ? 2 : 1);
        float *values = read_finite(bias, t, NULL, &status, err);
        for (int64_t i = 0; i < fp4_dims_rows(&bias->tensors[t].dims) * n; i++) {
            const int64_t column =
                interleaved ? i % n * 2 + bias->second : i % n + n * bias->second;
            all = fp4_grow(all, count, sizeof *all);
            all[count++] = values[i / n * stored + column];
        }
        free(values);
    }
    loaded->biases[role] =
        fp4_pool_upload(&loaded->pool, all, count * (int64_t)sizeof *all, &status, err);
    free(all);
    return status;
}

/* The plan has sorted the slots into rows. The layer gets the ids again, and does so itself. */
static fp4_status load_routing(fp4_loaded *loaded, fp4_error *err)
{
    const fp4_layer_plan *layer = loaded->layer;
    const fp4_routing_plan *routing = &layer->routing;
    const int64_t slots = routing->tokens * routing->slots, size = sizeof(int32_t);
    int32_t *ids = fp4_calloc(slots, size), *rows = fp4_calloc(routing->rows, size);
    fp4_write_slot_experts(layer, ids);
    for (int64_t row = 0; row < routing->rows; row++) rows[row] = (int32_t)routing->row_tokens[row];
    fp4_status status = FP4_OK;
    loaded->topk_ids = fp4_pool_upload(&loaded->pool, ids, slots * size, &status, err);
    loaded->row_tokens = fp4_pool_upload(&loaded->pool, rows, routing->rows * size, &status, err);
    free(ids);
    free(rows);
    const fp4_argument *weights = &layer->arguments[FP4_TOPK_WEIGHTS];
    if (!weights->count) return status;
    float *values = read_finite(weights, 0, routing->slot_rows, &status, err);
    loaded->topk_weights =
        fp4_pool_upload(&loaded->pool, values, slots * (int64_t)sizeof *values, &status, err);
    free(values);
    return status;
}

fp4_status fp4_load_small_tensors(fp4_loaded *loaded, fp4_error *err)
{
    const fp4_layer_plan *layer = loaded->layer;
    fp4_status status = FP4_OK;
    for (fp4_role role = FP4_GATE_BIAS; !status && role <= FP4_DOWN_BIAS; role++)
        if (layer->arguments[role].count) status = load_bias(loaded, role, err);
    return status || !layer->settings->topk_ids ? status : load_routing(loaded, err);
}
