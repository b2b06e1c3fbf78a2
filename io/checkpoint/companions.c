/* What stands beside a weight, in tensors or in metadata. Each thing that may change what the
 * weight means is either understood here, or refused by name. */
#include "io/checkpoint/parts.h"
#include "io/text.h"
#include "quant/alloc.h"
#include "quant/recipe.h"

static const char ADVICE[] = "use the model's bf16 checkpoint";

/* These leave the product as it is: a bias is the job's to name, a shape says nothing new, and the
 * others belong to the attention's cache. */
static const char *const harmless[] = {"bias",       "[kv]_bias",    "[qkv]_scale",
                                       "prob_scale", "weight_shape", NULL};

/* Beside a plain weight a file may keep anything, so there only these names raise doubt. */
static const char *const doubtful[] = {"weight[_.]*", "*scale*",     "*zero*",      "*quant*",
                                       "*lora*",      "*g_idx*",     "*rotation*",  "*hadamard*",
                                       "*smooth*",    "*transform*", "*put.weight", NULL};

fp4_companions fp4_companions_of(const fp4_checkpoint *checkpoint, const char *weight)
{
    const bool in_module = fp4_ends_with(weight, ".weight");
    const int stem = (int)(strlen(weight) - (in_module ? strlen(".weight") : 0));
    fp4_companions all = {.shared = stem + 1};
    for (const char *joint = in_module ? "." : "._"; *joint; joint++) {
        char *prefix = fp4_text("%.*s%c", stem, weight, *joint);
        const fp4_checkpoint_entry *first;
        const int count = fp4_checkpoint_range(checkpoint, prefix, &first);
        for (int i = 0; i < count; i++) {
            all.entries = fp4_grow(all.entries, all.count, sizeof(const fp4_checkpoint_entry *));
            all.entries[all.count++] = first + i;
        }
        free(prefix);
    }
    return all;
}

/* compressed-tensors applies a transform at run time if its `location` is "input" or "output". */
static bool transforms_activations(json_t *config)
{
    const char *name;
    json_t *group;
    json_object_foreach(
        json_object_get(json_object_get(config, "transform_config"), "config_groups"), name, group)
    {
        const json_t *list = json_object_get(group, "apply");
        for (size_t i = 0; i < json_array_size(list); i++) {
            const char *at =
                json_string_value(json_object_get(json_array_get(list, i), "location"));
            if (!at || !fp4_starts_with(at, "weight_")) return true;
        }
    }
    return false;
}

static fp4_status check_config(const fp4_checkpoint *checkpoint, bool quantized, fp4_error *err)
{
    static const char *const known[] = {
        "fp8", "fbgemm_fp8", "mxfp[48]", "modelopt*", "quark", "compressed[-_]tensors", NULL};
    json_t *config = fp4_quantization_config(checkpoint);
    const char *method = json_string_value(json_object_get(config, "quant_method"));
    if (transforms_activations(config))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "config.json's `transform_config` rotates activations at run time; %s, "
                        "with `hadamard` in the recipe",
                        ADVICE);
    if (quantized && checkpoint->config_is_damaged)
        return fp4_fail(err, FP4_ERR_INPUT, "%s", checkpoint->no_config.text);
    if (!quantized || !method || fp4_matches_any(method, known)) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "config.json's `quant_method` is %s, whose conventions are not known; %s",
                    method, ADVICE);
}

/* ComfyUI's files, and ModelOpt's for it, use the usual names for scales that may be swizzled, and
 * only their metadata marks them. */
static fp4_status check_metadata(const fp4_safetensors *file, fp4_error *err)
{
    static const char *const marks[] = {"*quantization_*", "*swizzl*", "*nibble*", "*layout*",
                                        NULL};
    const char *key;
    json_t *value;
    json_object_foreach(file->metadata, key, value)
    {
        if (fp4_matches_any(key, marks))
            return fp4_fail(err, FP4_ERR_INPUT,
                            "the metadata `%s` of %s may mean another order of its scales or "
                            "codes; %s",
                            key, basename(file->path), ADVICE);
    }
    return FP4_OK;
}

/* Reads `wanted` finite floats or, if that is 0, any number but none. The caller frees
 * *values whatever the status. */
static fp4_status read_floats(const fp4_checkpoint_entry *entry, int64_t wanted, float **values,
                              fp4_error *err)
{
    const fp4_safetensor *own = entry->tensor;
    const int64_t count = fp4_dims_count(&own->dims);
    fp4_stored stored;
    if (!fp4_entry_is_float(entry, &stored) || count == 0 || (wanted && count != wanted))
        return fp4_fail(err, FP4_ERR_INPUT, "%s is %s %s; store %s", own->name, own->dtype,
                        fp4_dims_format(&own->dims).text,
                        wanted ? "a float for each column of the weight" : "a float");
    *values = fp4_calloc(count, sizeof **values);
    const fp4_status status = fp4_entry_read_fp32(entry, 0, count, *values, err);
    for (int64_t i = 0; !status && wanted && i < count; i++)
        if (!isfinite((*values)[i]))
            return fp4_fail(err, FP4_ERR_INPUT, "%s has %g at [%lld]; quantize the model again",
                            own->name, (*values)[i], (long long)i);
    return status;
}

/* ModelOpt's `input_scale` is the maximum over the format's range, and compressed-tensors'
 * `input_global_scale` the inverse of that. Of a stack's scales this takes the widest. */
static fp4_status read_amax(const fp4_checkpoint_entry *entry, const fp4_tensor *weight,
                            bool inverted, float *amax, fp4_error *err)
{
    const float range =
        fp4_recipes[weight->stored == FP4_STORED_NVFP4 ? FP4_RULE_NV : FP4_RULE_FP8].top;
    float *scales = NULL;
    const fp4_status status = read_floats(entry, 0, &scales, err);
    for (int64_t i = 0; !status && i < fp4_dims_count(&entry->tensor->dims); i++) {
        const float own = inverted ? range / scales[i] : range * scales[i];
        if (isfinite(own)) *amax = fmaxf(*amax, own);
    }
    free(scales);
    return status;
}

/* Older versions of compressed-tensors store zero points for symmetric formats too. */
static bool is_all_zeros(const fp4_checkpoint_entry *entry)
{
    const int64_t bytes = entry->tensor->bytes;
    uint8_t *raw = fp4_calloc(bytes + 1, 1);
    fp4_error unread;
    const bool zeros = !fp4_safetensors_read(entry->file, entry->tensor, 0, bytes, raw, &unread) &&
                       memcmp(raw, raw + 1, bytes) == 0;
    free(raw);
    return zeros;
}

/* `tail` is the companion's name without the part that it shares with the weight's. */
static fp4_status examine_one(const fp4_tensor *weight, bool quantized,
                              const fp4_checkpoint_entry *entry, const char *tail,
                              fp4_input_scales *scales, fp4_error *err)
{
    const bool inverted = strcmp(tail, "input_global_scale") == 0;
    if (inverted || strcmp(tail, "input_scale") == 0)
        return quantized ? read_amax(entry, weight, inverted, &scales->amax, err) : FP4_OK;
    if (strcmp(tail, "pre_quant_scale") == 0 && !scales->column_factors)
        return read_floats(entry, fp4_dims_columns(&weight->dims), &scales->column_factors, err);
    if (fp4_matches_any(tail, harmless) || (!quantized && !fp4_matches_any(tail, doubtful)) ||
        (fp4_ends_with(tail, "zero_point") && is_all_zeros(entry)))
        return FP4_OK;
    return fp4_fail(
        err, FP4_ERR_INPUT,
        "%s stands beside it, and may change its meaning in a way that is not known; %s",
        entry->tensor->name, ADVICE);
}

fp4_status fp4_examine_companions(const fp4_weight_parts *parts, const fp4_tensor *weight,
                                  fp4_input_scales *scales, fp4_error *err)
{
    const fp4_checkpoint *checkpoint = parts->checkpoint;
    const bool quantized = parts->packing != NULL;
    fp4_status status = check_config(checkpoint, quantized, err);
    if (!status && quantized && weight->stored != FP4_STORED_FP8)
        status = check_metadata(parts->values->file, err);
    const fp4_companions all = fp4_companions_of(checkpoint, weight->name);
    for (int i = 0; !status && i < all.count; i++) {
        const fp4_checkpoint_entry *entry = all.entries[i];
        if (entry != parts->values && entry != parts->scales && entry != parts->tensor_scale)
            status = examine_one(weight, quantized, entry, entry->tensor->name + all.shared, scales,
                                 err);
    }
    free(all.entries);
    char *start = fp4_text("%.*s", all.shared, weight->name);
    if (!status) status = fp4_checkpoint_check_present(checkpoint, start, err);
    free(start);
    return status;
}
