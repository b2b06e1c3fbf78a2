/* Finds the column of a GEMM's input that stands out most. */
#include "runner/measure/metrics.h"

static int ascending(const void *a, const void *b)
{
    return *(const fp4_bf16 *)a - *(const fp4_bf16 *)b;
}

/* Sorts `maxima`. */
static void record(fp4_bf16 *maxima, int64_t k, int gemm, fp4_metrics *metrics)
{
    int64_t top = 0;
    for (int64_t i = 0; i < k; i++)
        if (maxima[i] > maxima[top]) top = i;
    if (k == 0 || maxima[top] == 0) return;
    qsort(maxima, k, sizeof *maxima, ascending);
    *(gemm ? &metrics->middle_channel : &metrics->channel) = top;
    *(gemm ? &metrics->middle_channel_ratio : &metrics->channel_ratio) =
        (double)fp4_from_bf16(maxima[k - 1]) / fp4_from_bf16(maxima[k / 2]);
}

void fp4_queue_column_maxima(fp4_queue *queue, const fp4_bf16 *values, const int32_t *source_rows,
                             int64_t rows, int64_t k, fp4_bf16 *maxima)
{
    const fp4_map map = {FP4_MAP_COLUMN_MAXIMA, 1, k, maxima, values, .source_rows = source_rows,
                         .height = rows};
    queue->device->backend->map(queue, &map);
}

fp4_status fp4_fetch_column_maxima(fp4_pass *exact, int gemm, fp4_bf16 **maxima, fp4_error *err)
{
    const fp4_layer_plan *layer = exact->loaded->layer;
    const fp4_group *groups = layer->gemms[gemm].groups;
    fp4_pool pool = {.device = exact->pool->device};
    int64_t count = 0;
    for (int g = 0; g < layer->group_count; g++) count += groups[g].k;
    if (exact->column_maxima[gemm]) {
        *maxima = memcpy(fp4_calloc(count, sizeof **maxima), exact->column_maxima[gemm],
                         count * sizeof **maxima);
        return FP4_OK;
    }
    fp4_bf16 *all = fp4_pool_take(&pool, count * (int64_t)sizeof *all), *next = all;
    fp4_status status = fp4_pool_check(&pool, err);
    for (const fp4_group *group = groups; !status && group < groups + layer->group_count;
         next += group++->k) {
        const fp4_bf16 *from =
            fp4_host_matrix(&fp4_pass_inputs(exact, gemm)->values, group->input).values;
        const int32_t *tokens = gemm ? NULL : exact->loaded->row_tokens;
        fp4_queue_column_maxima(&exact->queue, tokens ? from : from + group->first_row * group->k,
                                tokens ? tokens + group->first_row : NULL, group->m, group->k,
                                next);
    }
    if (!status)
        status = fp4_fetch(&exact->queue, all, count * (int64_t)sizeof *all, (void **)maxima, err);
    fp4_pool_release(&pool);
    return status;
}

fp4_status fp4_find_channels(fp4_pass *exact, fp4_metrics *whole, fp4_group_row *groups,
                             fp4_error *err)
{
    const fp4_layer_plan *layer = exact->loaded->layer;
    for (int gemm = 0; gemm < layer->gemm_count; gemm++) {
        const fp4_group *shapes = layer->gemms[gemm].groups;
        fp4_bf16 *maxima = NULL, *joint = NULL;
        const fp4_status status = fp4_fetch_column_maxima(exact, gemm, &maxima, err);
        if (status) return status;
        int64_t widest = 0, at = 0;
        for (int g = 0; g < layer->group_count; g++) widest = fp4_max(widest, shapes[g].k);
        joint = fp4_calloc(widest, sizeof *joint);
        for (int g = 0; g < layer->group_count; at += shapes[g++].k) {
            for (int64_t i = 0; i < shapes[g].k; i++)
                joint[i] = (fp4_bf16)fp4_max(joint[i], maxima[at + i]);
            record(maxima + at, shapes[g].k, gemm, &groups[g].metrics);
        }
        record(joint, widest, gemm, whole);
        free(joint);
        free(maxima);
    }
    return FP4_OK;
}
