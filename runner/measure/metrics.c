#include "runner/measure/metrics.h"

typedef struct {
    fp4_errors output, input, middle, weights;
} error_sums;

static void compare_on_host(const fp4_pass *pass, const float *exact, const char *got,
                            fp4_type type, const fp4_group *groups, int count, fp4_errors *rows)
{
    for (const fp4_group *group = groups; group < groups + count; rows += group++->m) {
#pragma omp parallel for num_threads(pass->loaded->chunking.threads)
        for (int64_t row = 0; row < group->m; row++) {
            const int64_t first = group->output + row * group->n;
            for (int64_t at = first; at < first + group->n; at++)
                fp4_errors_add(&rows[row], exact[at], fp4_load(got, at, type));
        }
    }
}

fp4_status fp4_compare_rows(fp4_pass *pass, const float *exact, const char *got, fp4_type type,
                            const fp4_group *groups, int count, fp4_errors **rows, fp4_error *err)
{
    fp4_pool pool = {.device = pass->pool->device};
    int64_t total = 0;
    for (int g = 0; g < count; g++) total += groups[g].m;
    if (fp4_is_chunked(pass->loaded)) {
        *rows = fp4_arena_array(pass->arena, total, sizeof **rows);
        compare_on_host(pass, exact, got, type, groups, count, *rows);
        return FP4_OK;
    }
    fp4_errors *sums = fp4_pool_take(&pool, total * (int64_t)sizeof *sums), *next = sums;
    fp4_status status = fp4_pool_check(&pool, err);
    for (const fp4_group *group = groups; !status && group < groups + count; next += group++->m)
        if (group->m > 0)
            pool.device->backend->compare(&pass->queue, exact + group->output,
                                          got + group->output * fp4_type_size(type), type, group->m,
                                          group->n, next);
    if (!status)
        status = fp4_fetch(&pass->queue, sums, total * (int64_t)sizeof *sums, (void **)rows, err);
    fp4_arena_keep(pass->arena, *rows);
    fp4_pool_release(&pool);
    return status;
}

/* The errors of each group's rows, and of each token. They differ where rows are added up. */
typedef struct {
    fp4_errors *rows, *tokens;
} output_errors;

static fp4_status compare_outputs(fp4_pass *pass, const fp4_pass *exact, output_errors *errors,
                                  fp4_error *err)
{
    const fp4_layer_plan *layer = pass->loaded->layer;
    const fp4_group *groups = fp4_last_gemm(layer)->groups,
                    all = {.m = layer->routing.tokens, .n = groups->n};
    const bool routed = layer->settings->topk_ids;
    const fp4_status status =
        fp4_compare_rows(pass, exact->rows, pass->rows, routed ? FP4_FP32 : pass->type, groups,
                         layer->group_count, &errors->rows, err);
    errors->tokens = errors->rows;
    if (status || !routed) return status;
    return fp4_compare_rows(pass, exact->output, pass->output, pass->type, &all, 1, &errors->tokens,
                            err);
}

static void add(fp4_errors *total, const fp4_errors *rows, int64_t first, int64_t count)
{
    for (int64_t i = first; rows && i < first + count; i++) fp4_errors_merge(total, &rows[i]);
}

static void add_token(error_sums *total, const fp4_pass *pass, const fp4_errors *output,
                      int64_t token, fp4_metrics *metrics)
{
    fp4_errors_merge(&total->output, output);
    add(&total->input, pass->inputs[0].errors, token, 1);
    const double sqnr = fp4_sqnr_db(output);
    if (isnan(sqnr) || sqnr >= metrics->worst_token_sqnr_db) return;
    metrics->worst_token = token;
    metrics->worst_token_sqnr_db = sqnr;
}

static void fill_metrics(const error_sums *total, fp4_metrics *metrics)
{
    const fp4_errors *output = &total->output, *input = &total->input, *weights = &total->weights;
    metrics->sqnr_db = fp4_sqnr_db(output);
    metrics->weight_sqnr_db = fp4_sqnr_db(weights);
    metrics->input_sqnr_db = fp4_sqnr_db(input);
    metrics->middle_sqnr_db = fp4_sqnr_db(&total->middle);
    metrics->cosine = output->cross / (sqrt(output->signal) * sqrt(output->got));
    metrics->max_error = output->values > 0 ? output->largest : NAN;
    metrics->weight_clipped = weights->clipped / weights->values;
    metrics->input_clipped = input->clipped / input->values;
    metrics->weight_flushed = weights->flushed / weights->blocks;
    metrics->input_flushed = input->flushed / input->blocks;
    metrics->flushed_blocks = (int64_t)(weights->flushed + input->flushed + total->middle.flushed);
}

/* `first` counts the rows of earlier groups. Rows that the weights were fitted to do not count. */
static error_sums sum_group(const fp4_pass *pass, const fp4_errors *rows, int g, int64_t first,
                            fp4_metrics *metrics)
{
    const fp4_layer_plan *layer = pass->loaded->layer;
    const int64_t fitted = fp4_fitted_rows(layer, pass->recipe, g);
    const int64_t count = layer->gemms[0].groups[g].m - fitted, *tokens = layer->routing.row_tokens;
    error_sums total = {0};
    first += fitted;
    for (int64_t row = first; row < first + count; row++)
        add_token(&total, pass, &rows[row], tokens ? tokens[row] : row, metrics);
    add(&total.middle, pass->inputs[1].errors, first, count);
    for (int s = 0; s < layer->gemm_count; s++)
        for (int side = 0; side < layer->gemms[s].sides; side++) {
            const fp4_extent matrix = fp4_extent_of(&pass->loaded->weights[s].values,
                                                    fp4_weight_index(layer->group_count, g, side));
            add(&total.weights, pass->weights[s].errors, matrix.first_row, matrix.rows);
        }
    fill_metrics(&total, metrics);
    return total;
}

/* Adds the output's rows, but for those that the weights were fitted to. */
static void add_tokens(error_sums *total, const fp4_pass *pass, const fp4_errors *tokens,
                       fp4_metrics *metrics)
{
    const fp4_layer_plan *layer = pass->loaded->layer;
    for (int64_t t = fp4_fitted_tokens(layer, pass->recipe); t < layer->routing.tokens; t++)
        add_token(total, pass, &tokens[t], t, metrics);
    int64_t first = 0;
    for (int g = 0; !layer->settings->topk_ids && g < layer->group_count; g++) {
        const int64_t end = first + layer->gemms[0].groups[g].m;
        for (int64_t t = first + fp4_fitted_rows(layer, pass->recipe, g); t < end; t++)
            add_token(total, pass, &tokens[t], t, metrics);
        first = end;
    }
}

void fp4_sum_errors(const fp4_pass *pass, const fp4_errors *rows, const fp4_errors *tokens,
                    fp4_metrics *whole, fp4_group_row *groups)
{
    error_sums total = {0};
    int64_t first = 0;
    for (int g = 0; g < pass->loaded->layer->group_count; first += groups[g++].rows) {
        const error_sums own = sum_group(pass, rows, g, first, &groups[g].metrics);
        fp4_errors_merge(&total.weights, &own.weights);
        fp4_errors_merge(&total.middle, &own.middle);
    }
    add_tokens(&total, pass, tokens, whole);
    fill_metrics(&total, whole);
}

fp4_status fp4_measure_pass(fp4_pass *pass, const fp4_pass *exact, fp4_metrics *whole,
                            fp4_group_row *groups, fp4_error *err)
{
    output_errors errors = {0};
    const fp4_status status = compare_outputs(pass, exact, &errors, err);
    if (!status) fp4_sum_errors(pass, errors.rows, errors.tokens, whole, groups);
    return status;
}
