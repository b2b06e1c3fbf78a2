#include "runner/exchange/block.h"

#include "runner/run/compute.h"
#include "runner/say.h"

static void shape_whole(fp4_loaded *whole)
{
    const fp4_layer_plan *layer = whole->layer;
    const int64_t k = layer->gemms->groups->k;
    fp4_operand_add(&whole->input.values, NULL, layer->routing.tokens, k, k);
    for (int s = 0; s < layer->gemm_count; s++) {
        const fp4_group *group = layer->gemms[s].groups;
        for (int i = 0; i < layer->gemms[s].sides * layer->group_count; i++)
            fp4_operand_add(&whole->weights[s].values, NULL, group->n, group->k, group->k);
    }
}

static fp4_loaded *load_part(fp4_transfer *transfer, const fp4_layer_plan *part, fp4_loaded *whole)
{
    fp4_loaded *loaded = fp4_load_layer(transfer, part);
    whole->status = loaded->status;
    whole->failure = loaded->failure;
    return loaded;
}

fp4_loaded_block *fp4_load_block(fp4_transfer *transfer, const fp4_layer_plan *layer, int rank,
                                 const char *result_path)
{
    const double start = fp4_now();
    const int first = fp4_is_collective(layer) ? rank : 0;
    const int count = fp4_is_collective(layer) ? 1 : layer->ranks;
    fp4_loaded_block *block = fp4_calloc(1, sizeof *block);
    fp4_loaded *whole = block->whole = fp4_loaded_new(transfer->device, layer);
    whole->chunking.tempfile.beside = result_path;
    shape_whole(whole);
    block->spread = fp4_plan_spread(layer, layer->ranks, &block->arena);
    block->common_plan = fp4_plan_common(layer);
    block->common = load_part(transfer, &block->common_plan, whole);
    block->shares = fp4_arena_array(&block->arena, count, sizeof *block->shares);
    if (first == 0) whole->hashes.checksum = block->common->hashes.checksum;
    while (!whole->status && block->count < count) {
        fp4_share *share = &block->shares[block->count];
        share->plan = fp4_plan_share(&block->spread, first + block->count++, &block->arena);
        share->loaded = load_part(transfer, &share->plan.layer, whole);
        share->read_bytes =
            fp4_layer_read_bytes(&share->plan.layer) + fp4_layer_read_bytes(&block->common_plan);
        whole->hashes.checksum += share->loaded->hashes.checksum;
        whole->hashes.weights += share->loaded->hashes.weights;
    }
    if (!whole->status && first == 0)
        whole->status = fp4_sample_inputs(layer, &whole->hashes.sample, &whole->failure);
    whole->status = fp4_check_layer_files(layer, whole->status, &whole->failure);
    whole->read_s = fp4_now() - start;
    return block;
}

static const float *take_biases(fp4_share *share, const float *all, int64_t n, fp4_queue *queue)
{
    const fp4_share_plan *plan = &share->plan;
    const int64_t bytes = n * (int64_t)sizeof *all;
    if (!all || plan->expert_count == 0) return NULL;
    float *own = fp4_pool_take(&share->loaded->pool, plan->expert_count * bytes);
    for (int i = 0; own && i < plan->expert_count; i++)
        queue->device->backend->copy(queue, own + i * n, all + plan->experts[i] * n, bytes);
    return own;
}

static fp4_status complete(fp4_share *share, const fp4_loaded *common, fp4_error *err)
{
    fp4_layer_plan *layer = &share->plan.layer;
    fp4_queue queue = fp4_device_queue(common->pool.device);
    const int64_t first_slot = share->plan.first_token * layer->routing.slots;
    fp4_loaded own = *share->loaded;
    layer->arguments[FP4_CALIBRATION] = common->layer->arguments[FP4_CALIBRATION];
    own.calibration = common->calibration;
    own.bad_calibration = common->bad_calibration;
    for (fp4_role role = FP4_GATE_BIAS; role <= FP4_DOWN_BIAS; role++)
        own.biases[role] = take_biases(
            share, common->biases[role],
            layer->gemms[role == FP4_DOWN_BIAS && layer->gemm_count > 1].groups->n, &queue);
    share->home = share->experts = own;
    share->home.topk_ids = common->topk_ids + first_slot;
    share->home.topk_weights = common->topk_weights ? common->topk_weights + first_slot : NULL;
    fp4_operand_resize(&share->experts.input.values, layer->routing.tokens,
                       own.input.values.first.k);
    share->experts.input.values.data = NULL;
    const fp4_status status = queue.device->backend->finish(&queue, err);
    return status ? status : fp4_pool_check(&share->loaded->pool, err);
}

fp4_status fp4_scan_block(fp4_loaded_block *block, fp4_error *err)
{
    fp4_status status = fp4_scan_loaded(block->common, err);
    for (fp4_share *share = block->shares; !status && share < block->shares + block->count;
         share++) {
        status = fp4_scan_loaded(share->loaded, err);
        if (!status) status = complete(share, block->common, err);
    }
    return status;
}

void fp4_block_free(fp4_loaded_block *block)
{
    for (int i = 0; i < block->count; i++) fp4_loaded_free(block->shares[i].loaded);
    fp4_loaded_free(block->common);
    fp4_loaded_free(block->whole);
    fp4_arena_free(&block->arena);
    free(block);
}
