#include "io/checkpoint/model.h"

#include "io/text.h"

enum { LARGE_VECTOR_BYTES = 1 << 20 };

/* How the names of a language model's tensors begin, alone or in a multimodal wrapper. */
static const char *const roots[] = {"model.", "", "model.language_model.", "language_model.model."};

static bool has_layer(const fp4_model_layout *layout, int layer)
{
    const fp4_checkpoint_entry *first;
    char start[64];
    snprintf(start, sizeof start, "%s%d.", layout->prefix, layer);
    return fp4_checkpoint_range(fp4_checkpoint_of(layout->weights), start, &first) > 0;
}

/* Finds the prefix, and takes from the tensors the sizes that config.json leaves to a default. */
static fp4_status find_layers(fp4_model_layout *layout, fp4_error *err)
{
    fp4_model_config *model = &layout->model;
    const char *root = NULL;
    for (int i = 0; !root && i < FP4_COUNT(roots); i++) {
        layout->prefix = fp4_arena_keep(&layout->arena, fp4_text("%slayers.", roots[i]));
        if (has_layer(layout, 0)) root = roots[i];
    }
    if (!root) model->layers = 0;
    if (!model->layers)
        while (has_layer(layout, model->layers)) model->layers++;
    if (!root || model->hidden) return FP4_OK;
    const fp4_checkpoint_entry *embedding =
        fp4_checkpoint_find(fp4_checkpoint_of(layout->weights), root, "embed_tokens.weight");
    if (embedding) model->hidden = (int)fp4_min(embedding->tensor->dims.size[1], INT32_MAX);
    if (model->hidden) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "%s: config.json has no `hidden_size`; add it",
                    layout->weights->path);
}

static fp4_status refuse_names(const fp4_model_layout *layout, fp4_error *err)
{
    const fp4_checkpoint *all = fp4_checkpoint_of(layout->weights);
    const fp4_safetensor *largest = NULL;
    for (int i = 0; i < all->count; i++) {
        const fp4_safetensor *own = all->entries[i].tensor;
        if (strpbrk(own->name, "0123456789") && (!largest || own->bytes > largest->bytes))
            largest = own;
    }
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: no block is named as in Llama or another known family%s%s; write the job "
                    "by hand",
                    layout->weights->path, largest ? ", but there is " : "",
                    largest ? largest->name : "");
}

static fp4_status add_layers(fp4_model_layout *layout, fp4_error *err)
{
    fp4_status status = find_layers(layout, err);
    for (int layer = 0; !status && layer < layout->model.layers; layer++) {
        if (!has_layer(layout, layer))
            return fp4_fail(err, FP4_ERR_INPUT,
                            "%s: config.json has %d layers, but no tensor's name begins with %s%d; "
                            "download the whole checkpoint",
                            layout->weights->path, layout->model.layers, layout->prefix, layer);
        status = fp4_add_attention(layout, layer, err);
        if (!status) status = fp4_add_feed_forward(layout, layer, err);
    }
    if (status) return status;
    if (!layout->has_feed_forward) return refuse_names(layout, err);
    if (layout->block_count > 0) return FP4_OK;
    *err = layout->unrecorded.first;
    return FP4_ERR_INPUT;
}

/* A name with * for each number that stands between dots. The caller frees it. */
static char *without_numbers(const char *name)
{
    char *pattern = fp4_text("%s", name), *to = pattern;
    while (*name) {
        const size_t digits = *name == '.' ? strspn(name + 1, "0123456789") : 0;
        *to++ = *name++;
        if (digits == 0 || name[digits] != '.') continue;
        *to++ = '*';
        name += digits;
    }
    *to = 0;
    return pattern;
}

static fp4_left_out *list_left_out(fp4_model_layout *layout)
{
    const fp4_checkpoint *all = fp4_checkpoint_of(layout->weights);
    fp4_left_out *list = fp4_arena_array(&layout->arena, all->count + 1, sizeof *list);
    json_t *places = json_object();
    for (int i = 0; i < all->count; i++) {
        const fp4_safetensor *own = all->entries[i].tensor;
        if (layout->used[i] || (own->dims.rank < 2 && own->bytes < LARGE_VECTOR_BYTES)) continue;
        const char *pattern = fp4_arena_keep(&layout->arena, without_numbers(own->name));
        if (!json_object_get(places, pattern) &&
            json_object_set_new(places, pattern,
                                json_integer((json_int_t)json_object_size(places))))
            fp4_no_memory();
        fp4_left_out *kind = &list[json_integer_value(json_object_get(places, pattern))];
        if (kind->count++ == 0) kind->first = own;
        kind->name = kind->count > 1 ? pattern : own->name;
        kind->bytes += (double)own->bytes;
    }
    json_decref(places);
    return list;
}

static bool has_text(const json_t *object, const char *name, const char *text)
{
    const char *own = json_string_value(json_object_get(object, name));
    return own && strcmp(own, text) == 0;
}

static bool is_float(const json_t *operand, int bits)
{
    return has_text(operand, "type", "float") &&
           json_integer_value(json_object_get(operand, "num_bits")) == bits;
}

static bool is_mxfp4(const json_t *operand)
{
    return is_float(operand, 4) && json_integer_value(json_object_get(operand, "group_size")) == 32;
}

/* Our recipe for a group's `input_activations`, or NULL. */
static const char *recipe_for(const json_t *inputs)
{
    if (!json_is_object(inputs)) return "none";
    if (is_mxfp4(inputs)) return "mxfp4";
    return is_float(inputs, 8) && has_text(inputs, "strategy", "token") ? "fp8-token" : NULL;
}

/* Only a config in compressed-tensors' form says what the inputs are. */
static const char *mxfp4_inputs(const fp4_checkpoint *checkpoint)
{
    const char *name, *found = NULL;
    json_t *group;
    json_object_foreach(json_object_get(fp4_quantization_config(checkpoint), "config_groups"), name,
                        group)
    {
        if (!is_mxfp4(json_object_get(group, "weights"))) continue;
        const char *own = recipe_for(json_object_get(group, "input_activations"));
        if (!own || (found && strcmp(own, found) != 0)) return NULL;
        found = own;
    }
    return found ? found : "mxfp4";
}

fp4_status fp4_layout_read(fp4_model_layout *layout, const char *folder, const char *activations,
                           fp4_error *err)
{
    *layout = (fp4_model_layout){0};
    if (fp4_model_source(folder, &layout->weights, err)) return FP4_ERR_INPUT;
    const fp4_checkpoint *all = fp4_checkpoint_of(layout->weights);
    layout->used = fp4_arena_array(&layout->arena, all->count, sizeof *layout->used);
    layout->mxfp4_inputs = mxfp4_inputs(all);
    fp4_status status = fp4_read_model_config(all->config, &layout->model, err);
    if (status) fp4_error_prefix(err, "%s/config.json", folder);
    if (!status && activations) status = fp4_source_open(activations, &layout->activations, err);
    if (!status) status = add_layers(layout, err);
    if (!status) layout->left_out = list_left_out(layout);
    return status;
}

void fp4_layout_free(fp4_model_layout *layout)
{
    if (layout->weights) layout->weights->close(layout->weights);
    if (layout->activations) layout->activations->close(layout->activations);
    free(layout->blocks);
    fp4_arena_free(&layout->arena);
}
