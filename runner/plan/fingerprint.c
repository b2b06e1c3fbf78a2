#include "runner/plan/item.h"

#include <xxhash.h>

#include "io/input_files.h"

static void mix(uint64_t *hash, int64_t value)
{
    *hash = XXH3_64bits_withSeed(&value, sizeof value, *hash);
}

static void mix_text(uint64_t *hash, const char *text)
{
    *hash = XXH3_64bits_withSeed(text, strlen(text) + 1, *hash);
}

static void mix_shape(uint64_t *hash, const fp4_dims *dims)
{
    mix(hash, dims->rank);
    for (int i = 0; i < dims->rank; i++) mix(hash, dims->size[i]);
}

/* Hashes everything that decides which datasets an item has, and their shapes. */
static void mix_dataset_shapes(uint64_t *hash, const fp4_item *item)
{
    const fp4_layer_plan *layer = item->layer;
    const fp4_settings *settings = layer->settings;
    mix_text(hash, settings->name);
    mix_text(hash, item->recipe->name);
    mix_text(hash, item->recipe->weights->name);
    mix_text(hash, item->recipe->inputs->name);
    mix(hash, item->recipe->hadamard);
    mix(hash, settings->transposed);
    mix(hash, settings->op);
    mix(hash, settings->output_type);
    mix(hash, settings->save);
    mix(hash, settings->timing.repeats);
    mix(hash, settings->timing.baseline);
    /* These are hashed only when they are set, so that results from before they existed stay
     * valid. */
    if (settings->timing.duration > 0) mix(hash, (int64_t)(1e6 * settings->timing.duration));
    if (settings->distribute == FP4_REPLICATE) mix_text(hash, "replicate");
    if (item->kernel) mix_text(hash, item->kernel);
    for (int g = 0; g < layer->group_count; g++) mix(hash, layer->gemms[0].groups[g].m);
    for (const fp4_argument *a = layer->arguments; a < layer->arguments + FP4_ROLE_COUNT; a++) {
        mix(hash, 4 * a->count + 2 * a->fused + a->per_group);
        for (int t = 0; t < a->count; t++) mix_shape(hash, &a->tensors[t].dims);
    }
}

static void mix_tensor(uint64_t *hash, const fp4_tensor *tensor, bool with_files)
{
    mix_text(hash, tensor->name);
    mix_text(hash, fp4_stored_name(tensor->stored));
    if (with_files) mix(hash, (int64_t)tensor->file_bytes);
    if (with_files) mix(hash, (int64_t)tensor->file_time_ns);
    if (tensor->source == fp4_random_source()) mix(hash, (int64_t)tensor->key);
    for (int64_t i = 0; tensor->column_factors && i < fp4_dims_columns(&tensor->dims); i++)
        mix(hash, fp4_bits(tensor->column_factors[i]));
}

static void mix_exchange(uint64_t *hash, const fp4_settings *settings)
{
    mix_text(hash, "experts");
    mix(hash, 2 * settings->placement + settings->sums);
    mix(hash, settings->estimate.ranks);
    mix(hash, fp4_bits((float)settings->estimate.bandwidth));
    mix(hash, fp4_bits((float)settings->estimate.latency));
}

static uint64_t hash_item(const fp4_item *item, bool with_files)
{
    const fp4_layer_plan *layer = item->layer;
    const fp4_settings *settings = layer->settings;
    uint64_t hash = FP4_ARITHMETIC_VERSION;
    mix_dataset_shapes(&hash, item);
    const fp4_named_recipe *own = item->recipe;
    const fp4_routing_plan *routing = &layer->routing;
    hash = XXH3_64bits_withSeed(routing->slot_rows,
                                routing->tokens * routing->slots * sizeof(int64_t), hash);
    mix(&hash, fp4_bits((float)own->input_amax));
    if (own->middle_amax && layer->gemm_count > 1) mix(&hash, fp4_bits((float)own->middle_amax));
    mix(&hash, 2 * own->shared_scale + own->may_fall_back);
    mix(&hash, layer->gemms[0].sides == 2 ? 2 * settings->activation + settings->gate_up_order : 0);
    if (layer->ranks) mix_exchange(&hash, settings);
    mix(&hash, settings->accuracy);
    mix(&hash, settings->timing.warmup);
    mix(&hash, settings->timing.cache);
    for (const fp4_argument *a = layer->arguments; a < layer->arguments + FP4_ROLE_COUNT; a++)
        for (int t = 0; t < a->count; t++) mix_tensor(&hash, &a->tensors[t], with_files);
    return hash;
}

uint64_t fp4_fingerprint(const fp4_item *item)
{
    return hash_item(item, true);
}

uint64_t fp4_settings_checksum(const fp4_item *item)
{
    return hash_item(&(fp4_item){item->layer, item->recipe}, false);
}

uint64_t fp4_layer_stamp(const fp4_layer_plan *layer)
{
    uint64_t hash = 0;
    for (const fp4_argument *a = layer->arguments; a < layer->arguments + FP4_ROLE_COUNT; a++)
        for (int t = 0; t < a->count; t++) mix(&hash, (int64_t)fp4_tensor_stamp(&a->tensors[t]));
    return hash;
}

uint64_t fp4_job_plan_hash(const fp4_job_plan *plan)
{
    uint64_t hash = 0;
    for (int64_t i = 0; i < plan->item_count; i++)
        mix(&hash, (int64_t)hash_item(&plan->items[i], false));
    return hash;
}
