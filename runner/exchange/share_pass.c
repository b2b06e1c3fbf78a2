#include "runner/exchange/share_pass.h"

#include "runner/measure/metrics.h"
#include "runner/run/whole.h"

void fp4_share_pass_start(fp4_share_pass *pass, fp4_share *share, const fp4_pass *like)
{
    *pass = (fp4_share_pass){share, *like, *like, .pool.device = share->home.pool.device};
    pass->home.loaded = &share->home;
    pass->experts.loaded = &share->experts;
    pass->home.pool = pass->experts.pool = &pass->pool;
    pass->home.arena = pass->experts.arena = &pass->arena;
    fp4_pass_start(&pass->home);
    fp4_pass_start(&pass->experts);
    pass->figures = (fp4_share_row){.rank = share->plan.rank,
                                    .experts = share->plan.expert_count,
                                    .tokens = share->plan.tokens,
                                    .rows = share->plan.layer.routing.rows,
                                    .read_bytes = (int64_t)share->read_bytes};
}

void fp4_share_pass_close(fp4_share_pass *pass)
{
    fp4_layer_destroy(pass->layer);
    for (int i = 0; i < 2; i++) fp4_weights_destroy(pass->weights[i]);
    fp4_pass_close(&pass->home);
    fp4_pass_close(&pass->experts);
    fp4_pool_release(&pass->pool);
    fp4_arena_free(&pass->arena);
}

static int gemms_of(const fp4_share_pass *pass)
{
    return pass->share->plan.layer.gemm_count;
}

fp4_status fp4_raise_static_maxima(fp4_share_pass *pass, double maxima[2], fp4_error *err)
{
    const fp4_named_recipe *recipe = pass->home.recipe;
    fp4_status status = FP4_OK;
    float own[2] = {0};
    if (recipe->input_amax) {
        own[0] = *fp4_rotated_maxima(&pass->home, &pass->share->home.input, &status, err);
        if (!status) status = fp4_take_static_maxima(&pass->home, 0, &own[0], err);
    }
    if (!status && recipe->middle_amax && gemms_of(pass) > 1 && pass->share->plan.expert_count)
        status = fp4_take_static_maxima(&pass->home, 1, &own[1], err);
    for (int i = 0; i < 2; i++) maxima[i] = fmax(maxima[i], own[i]);
    return status;
}

static fp4_exchange describe_exchange(fp4_share_pass *pass, const fp4_expert_spread *spread,
                                      fp4_exchange exchange)
{
    const int64_t rank = pass->share->plan.rank, ranks = spread->ranks;
    int64_t *received = fp4_arena_array(&pass->arena, ranks, sizeof *received);
    for (int from = 0; from < ranks; from++) received[from] = spread->traffic[from * ranks + rank];
    exchange.size = sizeof exchange;
    exchange.rank = (int)rank;
    exchange.ranks = (int)ranks;
    exchange.experts = spread->layer->group_count;
    exchange.expert_ranks = spread->expert_ranks;
    exchange.most_sent = spread->traffic + rank * ranks;
    exchange.most_received = received;
    exchange.bf16_sums =
        pass->home.recipe != &fp4_unquantized && spread->layer->settings->sums == FP4_SUMS_BF16;
    return exchange;
}

static fp4_status bind_layer(fp4_share_pass *pass, fp4_error *err)
{
    const fp4_loaded *home = &pass->share->home;
    const int64_t tokens = pass->share->plan.tokens;
    fp4_pool *pool = &pass->pool;
    void *workspace = fp4_pool_take(pool, (int64_t)fp4_layer_workspace_size(pass->layer));
    pass->home.output =
        fp4_pool_take(pool, tokens * fp4_layer_n(pass->layer) * fp4_type_size(pass->home.type));
    fp4_status status = FP4_OK;
    pass->flags = fp4_pool_upload(pool, &(uint32_t){0}, sizeof *pass->flags, &status, err);
    if (status) return status;
    const fp4_layer_args args = {.tokens = tokens,
                                 .input = home->input.values.data,
                                 .output = pass->home.output,
                                 .topk_ids = home->topk_ids,
                                 .topk_weights = home->topk_weights,
                                 .topk_weights_type = FP4_FP32,
                                 .flags = pass->flags};
    fp4_bind_stages(&pass->run, pass->layer, &args, workspace, &pass->experts.queue);
    return FP4_OK;
}

fp4_status fp4_share_pass_bind(fp4_share_pass *pass, const fp4_expert_spread *spread,
                               fp4_exchange callbacks, const double maxima[2], fp4_error *err)
{
    const fp4_layer_plan *layer = &pass->share->plan.layer;
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < gemms_of(pass); i++)
        status = fp4_pack_gemm(&pass->experts, i, &pass->weights[i], err);
    if (status) return status;
    if (pass->share->plan.expert_count == 0) pass->experts.gptq_fallbacks = 0;
    const fp4_exchange exchange = describe_exchange(pass, spread, callbacks);
    const fp4_layer_desc desc = {.size = sizeof desc,
                                 .weights = pass->weights[0],
                                 .down = pass->weights[1],
                                 .activation = layer->settings->activation,
                                 .output_type = pass->home.type,
                                 .max_tokens = pass->share->plan.tokens,
                                 .grouping = FP4_TOP_K,
                                 .top_k = (int)layer->routing.slots,
                                 .group_rows = fp4_spec_of(layer, 0, &pass->arena).group_rows,
                                 .input_amax = (float)maxima[0],
                                 .middle_amax = (float)maxima[1],
                                 .exchange = &exchange};
    status = fp4_layer_create(&pass->experts.context, &desc, &pass->layer, err);
    return status ? status : bind_layer(pass, err);
}

fp4_status fp4_share_pass_finish(fp4_share_pass *pass, fp4_error *err)
{
    const fp4_gemm_run *gemms = pass->run.steps.gemms;
    const fp4_status status = fp4_read_flags(&pass->experts, pass->flags, err);
    pass->experts.rows = gemms[gemms_of(pass) - 1].output;
    if (pass->home.recipe == &fp4_unquantized)
        pass->share->experts.input.values.data = gemms->source.data;
    return status || gemms_of(pass) == 1 ? status
                                         : fp4_shape_middle(&pass->experts, gemms->output, err);
}

fp4_status fp4_raise_own_maxima(fp4_share_pass *pass, double maxima[2], fp4_error *err)
{
    fp4_status status = FP4_OK;
    for (int gemm = 0; gemm < gemms_of(pass); gemm++) {
        fp4_pass *own = gemm ? &pass->experts : &pass->home;
        maxima[gemm] =
            fmax(maxima[gemm], *fp4_rotated_maxima(own, fp4_pass_inputs(own, gemm), &status, err));
    }
    return status;
}

static fp4_status compare(fp4_share_pass *pass, const fp4_share_pass *exact, fp4_error *err)
{
    const fp4_layer_plan *layer = &pass->share->plan.layer;
    const fp4_group *groups = fp4_last_gemm(layer)->groups,
                    tokens = {.m = pass->share->plan.tokens, .n = groups->n};
    const fp4_status status =
        fp4_compare_rows(&pass->experts, exact->experts.rows, pass->experts.rows, FP4_FP32, groups,
                         layer->group_count, &pass->row_errors, err);
    if (status) return status;
    return fp4_compare_rows(&pass->experts, exact->home.output, pass->home.output, pass->home.type,
                            &tokens, 1, &pass->token_errors, err);
}

fp4_status fp4_observe_share(fp4_share_pass *pass, const float maxima[2],
                             const fp4_share_pass *exact, fp4_error *err)
{
    fp4_status status = FP4_OK;
    for (int gemm = 0; !status && gemm < gemms_of(pass); gemm++) {
        fp4_conversion inputs = {0};
        status = fp4_observe_inputs(gemm ? &pass->experts : &pass->home, gemm, &maxima[gemm],
                                    &inputs, false, err);
        fp4_conversion_close(&inputs);
        if (!status) status = fp4_observe_weights(&pass->experts, gemm, pass->weights[gemm], err);
    }
    return status || !exact ? status : compare(pass, exact, err);
}

/* What the timed launches compute is held against the tokens as they came unquantized. */
fp4_status fp4_time_experts(fp4_share_pass *pass, const float maxima[2], fp4_error *err)
{
    fp4_pass *experts = &pass->experts;
    const double packing_us = experts->totals.weight_quantize_us;
    fp4_status status = fp4_time_once(&pass->run.steps, &experts->totals, err);
    if (experts->totals.timing->repeats == 0) return status;
    fp4_conversion inputs[2] = {0};
    for (int gemm = 0; !status && gemm < gemms_of(pass); gemm++)
        status = fp4_convert_inputs(experts, gemm, &maxima[gemm], &inputs[gemm], true, err);
    if (!status)
        status =
            fp4_time_repeats(&pass->run.steps, inputs, pass->share->plan.layer.routing.row_tokens,
                             &experts->totals, err);
    if (experts->recipe->weights->fitted) experts->totals.weight_quantize_us = packing_us;
    for (int gemm = 0; gemm < 2; gemm++) fp4_conversion_close(&inputs[gemm]);
    return status;
}
