/* The work on a block that all its recipes share. */
#include "runner/exchange/gather.h"
#include "runner/exchange/items.h"
#include "runner/measure/metrics.h"

static bool all_have_one_kind_of_gpu(const fp4_rank_context *rank_ctx)
{
    for (int rank = 0; rank < rank_ctx->world.size; rank++)
        if (strcmp(rank_ctx->ranks[rank].backend, rank_ctx->ranks->backend) != 0) return false;
    return !fp4_device_is_host(&rank_ctx->device);
}

/* A transport connects two ranks when they first talk, which is not to be timed. */
static fp4_status warm_up(fp4_team *team, const fp4_exchange *own, fp4_error *err)
{
    const fp4_device *device = &team->rank_ctx->device;
    fp4_queue queue = fp4_device_queue(device);
    fp4_pool pool = {.device = device};
    int64_t *bytes = fp4_calloc(team->size, sizeof *bytes);
    for (int rank = 0; rank < team->size; rank++) bytes[rank] = sizeof(float);
    float *values = fp4_pool_take(&pool, 2L * team->size * (int64_t)sizeof *values);
    fp4_status status = fp4_team_agree(team, fp4_pool_check(&pool, err), err);
    if (!status) {
        team->exchanging = true;
        device->backend->fill(&queue, values, 0, team->size * sizeof *values);
        status = own->all_to_all(own->context, values, bytes, values + team->size, bytes,
                                 queue.stream, err);
        const fp4_status reduced = own->all_reduce_max(own->context, values, queue.stream, err);
        if (!status) status = reduced ? reduced : device->backend->finish(&queue, err);
        team->exchanging = false;
        status = fp4_team_agree(team, status, err);
    }
    fp4_pool_release(&pool);
    free(bytes);
    return status;
}

static fp4_status open_transport(fp4_team *team, fp4_transport *transport, fp4_error *err)
{
    fp4_error words = {"MPI"};
    const bool on_gpus = all_have_one_kind_of_gpu(team->rank_ctx);
    if (!on_gpus || !fp4_open_nccl(team, transport, &words)) {
        *transport = fp4_open_mpi(team);
        if (on_gpus) fp4_error_prefix(&words, "MPI and host memory, which is slow");
    }
    if (team->rank == 0) fp4_say("tokens travel by %s", words.text);
    return warm_up(team, &transport->callbacks, err);
}

/* Some figures need the tokens as each expert would get them unquantized. */
static bool needs_exact(const fp4_layer_plan *layer)
{
    const fp4_settings *settings = layer->settings;
    bool needs = settings->accuracy || settings->timing.repeats > 0;
    for (int i = 0; i < settings->recipe_count; i++)
        needs |= fp4_holds_tokens_out(layer, &settings->recipes[i]);
    return needs;
}

static fp4_status time_baseline(fp4_prepared_block *prepared, fp4_error *err)
{
    fp4_prepared *shared = &prepared->shared;
    fp4_status status = FP4_OK;
    FP4_EACH_SHARE (own, &prepared->exact)
        if (own->share->plan.rank == prepared->block->spread.busiest)
            status = fp4_time_baselines(shared, &own->experts, err);
    return fp4_team_agree(prepared->team, status, err);
}

static fp4_status find_channels(fp4_prepared_block *prepared, fp4_error *err)
{
    fp4_prepared *shared = &prepared->shared;
    fp4_status status = fp4_gather_channels(&prepared->exact, &shared->exact, err);
    if (status) return status;
    if (prepared->team->rank == 0)
        status = fp4_find_channels(&shared->exact, &shared->whole.metrics, shared->groups, err);
    return fp4_team_agree(prepared->team, status, err);
}

void fp4_prepare_block(fp4_prepared_block *prepared, fp4_loaded_block *block, fp4_team *team,
                       fp4_transport *transport)
{
    fp4_loaded *whole = block->whole;
    const fp4_settings *settings = whole->layer->settings;
    fp4_error *err = &whole->failure;
    *prepared = (fp4_prepared_block){block, team, .exact = {block, team, transport}};
    fp4_prepared_start(&prepared->shared, whole);
    if (team->size == 1) {
        prepared->in_turn = fp4_open_in_turn(whole->pool.device, block->spread.ranks);
        prepared->exact.transport = &prepared->in_turn;
    }
    fp4_status status =
        fp4_team_agree(team, whole->status ? whole->status : fp4_scan_block(block, err), err);
    fp4_team_sum(team, &whole->hashes.checksum);
    fp4_team_sum(team, &whole->hashes.weights);
    fp4_team_max(team, &whole->read_s, 1);
    if (!status && team->size > 1 && !transport->name)
        status = open_transport(team, transport, err);
    /* The unquantized kernels take any magnitude. */
    const fp4_pass like = {.recipe = &fp4_unquantized, .type = FP4_FP32, .extreme_inputs = true};
    if (!status && needs_exact(whole->layer)) status = fp4_run_block(&prepared->exact, &like, err);
    if (!status && settings->accuracy) status = find_channels(prepared, err);
    if (!status && settings->timing.baseline) status = time_baseline(prepared, err);
    whole->status = status;
}

void fp4_prepared_block_close(fp4_prepared_block *prepared)
{
    fp4_block_pass_close(&prepared->exact);
    fp4_prepared_close(&prepared->shared);
    fp4_transport_close(&prepared->in_turn);
}
