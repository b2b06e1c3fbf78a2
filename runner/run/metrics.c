#include "runner/run/compute.h"

typedef struct {
    fp4_errors output, input, middle, weights;
} totals;

static fp4_status measure_operand(const fp4_treatment *how, fp4_conversion *conversion,
                                  fp4_errors **rows, fp4_error *err)
{
    if (*rows || !conversion->recipe || conversion->recipe->rule == FP4_RULE_NONE) return FP4_OK;
    fp4_status status = fp4_need_result(how, conversion, err);
    if (!status) status = fp4_conversion_errors(conversion, rows, err);
    fp4_keep(how->arena, *rows);
    return status;
}

static void compare_on_host(const fp4_treatment *how, const float *exact, const char *got,
                            fp4_type type, const fp4_group *groups, int count, fp4_errors *rows)
{
    for (const fp4_group *group = groups; group < groups + count; rows += group++->m) {
#pragma omp parallel for num_threads(how->loaded->stream.threads)
        for (int64_t row = 0; row < group->m; row++) {
            const int64_t first = group->output + row * group->n;
            for (int64_t at = first; at < first + group->n; at++)
                fp4_errors_add(&rows[row], exact[at], fp4_load(got, at, type));
        }
    }
}

static fp4_status compare(const fp4_treatment *how, const float *exact, const char *got,
                          fp4_type type, const fp4_group *groups, int count, fp4_errors **rows,
                          fp4_error *err)
{
    fp4_pool pool = {.device = how->pool->device};
    int64_t total = 0;
    for (int g = 0; g < count; g++) total += groups[g].m;
    if (fp4_is_streamed(how->loaded)) {
        *rows = fp4_arena_array(how->arena, total, sizeof **rows);
        compare_on_host(how, exact, got, type, groups, count, *rows);
        return FP4_OK;
    }
    fp4_errors *sums = fp4_pool_take(&pool, total * (int64_t)sizeof *sums), *next = sums;
    fp4_status status = fp4_pool_check(&pool, err);
    for (const fp4_group *group = groups; !status && group < groups + count; next += group++->m)
        if (group->m > 0)
            pool.device->backend->compare(pool.device, exact + group->output,
                                          got + group->output * fp4_type_size(type), type, group->m,
                                          group->n, next);
    if (!status)
        status = fp4_fetch(pool.device, sums, total * (int64_t)sizeof *sums, (void **)rows, err);
    fp4_keep(how->arena, *rows);
    fp4_pool_release(&pool);
    return status;
}

static fp4_status sum_rows(fp4_pass *pass, const fp4_pass *exact, fp4_error *err)
{
    fp4_row_sums *sums = &pass->sums;
    const fp4_treatment *how = &pass->how;
    const fp4_layer *layer = how->loaded->layer;
    const fp4_group *groups = fp4_last_stage(layer)->groups,
                    all = {.m = layer->routing.tokens, .n = groups->n};
    const fp4_type type = layer->settings->output_type;
    const bool routed = layer->settings->topk_ids;
    fp4_status status = measure_operand(how, &pass->input, &sums->input, err);
    if (!status) status = measure_operand(how, &pass->middle, &sums->middle, err);
    for (int s = 0; !status && s < 2; s++)
        status = measure_operand(how, &pass->weights[s], &sums->weights[s], err);
    if (!status)
        status = compare(how, exact->rows, pass->rows, routed ? FP4_FP32 : type, groups,
                         layer->group_count, &sums->rows, err);
    sums->tokens = sums->rows;
    if (!status && routed)
        status = compare(how, exact->output, pass->output, type, &all, 1, &sums->tokens, err);
    return status;
}

static void add(fp4_errors *total, const fp4_errors *rows, int64_t first, int64_t count)
{
    for (int64_t i = first; rows && i < first + count; i++) fp4_errors_merge(total, &rows[i]);
}

static void add_token(totals *total, const fp4_row_sums *sums, const fp4_errors *output,
                      int64_t token, fp4_figures *figures)
{
    fp4_errors_merge(&total->output, output);
    add(&total->input, sums->input, token, 1);
    const double sqnr = fp4_sqnr_db(output);
    if (isnan(sqnr) || sqnr >= figures->worst_token_sqnr_db) return;
    figures->worst_token = token;
    figures->worst_token_sqnr_db = sqnr;
}

static void conclude(const totals *total, fp4_figures *figures)
{
    const fp4_errors *output = &total->output, *input = &total->input, *weights = &total->weights;
    figures->sqnr_db = fp4_sqnr_db(output);
    figures->weight_sqnr_db = fp4_sqnr_db(weights);
    figures->input_sqnr_db = fp4_sqnr_db(input);
    figures->middle_sqnr_db = fp4_sqnr_db(&total->middle);
    figures->cosine = output->cross / (sqrt(output->signal) * sqrt(output->got));
    figures->max_error = output->values > 0 ? output->largest : NAN;
    figures->weight_clipped = weights->clipped / weights->values;
    figures->input_clipped = input->clipped / input->values;
    figures->weight_flushed = weights->flushed / weights->blocks;
    figures->input_flushed = input->flushed / input->blocks;
    figures->flushed_blocks = (int64_t)(weights->flushed + input->flushed + total->middle.flushed);
}

/* `first` counts the rows of earlier groups. */
static totals sum_group(const fp4_pass *pass, int g, int64_t first, fp4_figures *figures)
{
    const fp4_row_sums *sums = &pass->sums;
    const fp4_layer *layer = pass->how.loaded->layer;
    const int64_t count = layer->stages[0].groups[g].m, *tokens = layer->routing.row_tokens;
    totals total = {0};
    for (int64_t row = first; row < first + count; row++)
        add_token(&total, sums, &sums->rows[row], tokens ? tokens[row] : row, figures);
    add(&total.middle, sums->middle, first, count);
    for (int s = 0; s < layer->stage_count; s++)
        for (int side = 0; side < layer->stages[s].sides; side++) {
            const fp4_matrix *matrix =
                &pass->how.loaded->weights[s].matrices[side * layer->group_count + g];
            add(&total.weights, sums->weights[s], matrix->first_row, matrix->rows);
        }
    conclude(&total, figures);
    return total;
}

fp4_status fp4_measure_pass(fp4_pass *pass, const fp4_pass *exact, fp4_figures *whole,
                            fp4_group_row *groups, fp4_error *err)
{
    const fp4_loaded *loaded = pass->how.loaded;
    const fp4_status status = sum_rows(pass, exact, err);
    if (status) return status;
    totals total = {0};
    int64_t first = 0;
    for (int g = 0; g < loaded->layer->group_count; first += groups[g++].rows) {
        const totals own = sum_group(pass, g, first, &groups[g].figures);
        fp4_errors_merge(&total.weights, &own.weights);
        fp4_errors_merge(&total.middle, &own.middle);
    }
    for (int64_t token = 0; token < loaded->input.rows; token++)
        add_token(&total, &pass->sums, &pass->sums.tokens[token], token, whole);
    conclude(&total, whole);
    return FP4_OK;
}
