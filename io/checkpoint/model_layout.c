#include "io/checkpoint/model.h"

#include "io/checkpoint/parts.h"

enum { LARGE_VECTOR_BYTES = 1 << 20 };

static const char EXPERT_MARK[] = "{g}"; /* stands for the expert's number, as it does in a job */

static const char *const prefixes[] = {"model.layers.", "layers.", "model.language_model.layers.",
                                       "language_model.model.layers."};

typedef const char *const proj_names[FP4_PROJ_COUNT];
static proj_names linear = {"gate_proj.weight", "up_proj.weight", NULL, "down_proj.weight"};
static proj_names linear_biases = {"gate_proj.bias", "up_proj.bias", NULL, "down_proj.bias"};
static proj_names numbered = {"w1.weight", "w3.weight", NULL, "w2.weight"};
static proj_names numbered_biases = {"w1.bias", "w3.bias", NULL, "w2.bias"};
static proj_names fused = {NULL, NULL, "gate_up_proj", "down_proj"};
static proj_names fused_biases = {NULL, NULL, "gate_up_proj_bias", "down_proj_bias"};

static const fp4_ffn_naming namings[] = {
    {"mlp.", linear, linear_biases, .routed = false},
    {"mlp.experts.{g}.", linear, linear_biases, .routed = true},
    {"block_sparse_moe.experts.{g}.", numbered, numbered_biases, .routed = true},
    {"mlp.experts.{g}.", numbered, numbered_biases, .routed = true},
    {"mlp.experts.", fused, fused_biases, .routed = true},
    {"mlp.shared_expert.", linear, linear_biases, .shared = true},
    {"mlp.shared_experts.", linear, linear_biases, .shared = true},
};

const char *fp4_capture_subgroup(const fp4_ffn_naming *naming)
{
    return naming->shared ? "/shared" : "";
}

bool fp4_naming_is_per_expert(const fp4_ffn_naming *naming)
{
    return strstr(naming->stem, EXPERT_MARK) != NULL;
}

static int tensors_per_proj(const fp4_model_layout *layout, const fp4_ffn_naming *naming)
{
    return fp4_naming_is_per_expert(naming) ? (int)fp4_max(layout->model.experts, 1) : 1;
}

/* The full name of one of the block's tensors, which the caller frees. */
static char *name_of(const fp4_model_layout *layout, const fp4_ffn *block, int expert,
                     const char *proj)
{
    const char *stem = block->naming->stem, *mark = strstr(stem, EXPERT_MARK);
    if (!mark) return fp4_text("%s%d.%s%s", layout->prefix, block->layer, stem, proj);
    return fp4_text("%s%d.%.*s%d%s%s", layout->prefix, block->layer, (int)(mark - stem), stem,
                    expert, mark + strlen(EXPERT_MARK), proj);
}

/* Whether the checkpoint has this projection for any of the block's experts. */
static bool has_proj(const fp4_model_layout *layout, const fp4_ffn *block, const char *proj)
{
    bool found = false;
    for (int g = 0; proj && !found && g < tensors_per_proj(layout, block->naming); g++) {
        char *name = name_of(layout, block, g, proj);
        found = fp4_parts_find(fp4_checkpoint_of(layout->weights), name).values != NULL;
        free(name);
    }
    return found;
}

/* Whether the layer has a block under this naming. For a dense block a down projection alone does
 * not count, since ungated blocks and other fused layouts have one too. */
static bool has_block(const fp4_model_layout *layout, const fp4_ffn *block)
{
    const char *const *names = block->naming->weights;
    if (block->naming->routed && has_proj(layout, block, names[FP4_PROJ_DOWN])) return true;
    for (int proj = 0; proj < FP4_PROJ_DOWN; proj++)
        if (has_proj(layout, block, names[proj])) return true;
    return false;
}

/* Looks one tensor up, and marks the checkpoint entries that store it as used. */
static fp4_status take(fp4_model_layout *layout, const fp4_ffn *block, int expert, const char *proj,
                       fp4_tensor *tensor, fp4_error *err)
{
    const fp4_checkpoint *checkpoint = fp4_checkpoint_of(layout->weights);
    char *name = name_of(layout, block, expert, proj);
    const fp4_weight_parts parts = fp4_parts_find(checkpoint, name);
    const fp4_checkpoint_entry *entries[FP4_MAX_PARTS] = {parts.values, parts.scales,
                                                          parts.tensor_scale};
    for (int i = 0; i < FP4_MAX_PARTS; i++)
        if (entries[i]) layout->used[entries[i] - checkpoint->entries] = true;
    const fp4_status status = fp4_tensor_find(layout->weights, name, false, tensor, err);
    fp4_arena_keep(&layout->arena, tensor->name);
    free(name);
    if (!parts.values && fp4_naming_is_per_expert(block->naming))
        fp4_error_prefix(err, "layer %d lacks expert %d of %d", block->layer, expert,
                         layout->model.experts);
    return status;
}

/* The model's family decides whether weights are transposed, and shapes are never used to guess it.
 * This only refuses a shape that contradicts config.json. */
static fp4_status check_shape(const fp4_model_layout *layout, const fp4_ffn *block,
                              fp4_projection proj, const fp4_tensor *tensor, fp4_error *err)
{
    const fp4_model_config *model = &layout->model;
    const fp4_dims *dims = &tensor->dims;
    const bool stacked = block->naming->weights == fused;
    const bool hidden_is_last = (proj != FP4_PROJ_DOWN) != block->transposed;
    if (dims->rank == 2 + stacked && (!stacked || dims->size[0] == model->experts) &&
        dims->size[stacked + hidden_is_last] == model->hidden)
        return FP4_OK;
    char experts[16] = "";
    if (stacked) snprintf(experts, sizeof experts, "%d, ", model->experts);
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: tensor %s is %s, but by config.json a %s model has [%s%s%d%s]; take both "
                    "from one checkpoint, or write the job by hand",
                    layout->weights->path, tensor->name, fp4_dims_format(dims).text, model->type,
                    experts, hidden_is_last ? "..., " : "", model->hidden,
                    hidden_is_last ? "" : ", ...");
}

static fp4_status take_proj(fp4_model_layout *layout, fp4_ffn *block, fp4_projection proj,
                            fp4_error *err)
{
    const fp4_ffn_naming *naming = block->naming;
    block->biased[proj] = has_proj(layout, block, naming->biases[proj]);
    fp4_status status = FP4_OK;
    for (int g = 0; !status && g < tensors_per_proj(layout, naming); g++) {
        fp4_tensor weight, bias;
        status = take(layout, block, g, naming->weights[proj], &weight, err);
        if (status) break;
        const bool quantized = fp4_stored_size(weight.stored) == 0;
        if (quantized) block->stored[proj] = weight.stored;
        /* Quantization blocks run along K and along the last dimension, so quantized weights are
         * never transposed. */
        if (proj == FP4_PROJ_GATE_UP)
            block->transposed = layout->model.family->transposed && !quantized;
        status = check_shape(layout, block, proj, &weight, err);
        if (!status && block->biased[proj])
            status = take(layout, block, g, naming->biases[proj], &bias, err);
    }
    return status;
}

static fp4_status take_weights(fp4_model_layout *layout, fp4_ffn *block, fp4_error *err)
{
    const fp4_model_config *model = &layout->model;
    const char *folder = layout->weights->path;
    if (block->naming->routed && !model->experts)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: layer %d has experts, but config.json has no `num_experts`; add it",
                        folder, block->layer);
    if (block->naming->weights == fused && !(model->family && model->family->gate_up_order))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: %s%d.%s%s is fused, and the layout in a %s model is unknown; write "
                        "the job by hand, with `gate_up_order` and `transposed`",
                        folder, layout->prefix, block->layer, block->naming->stem,
                        fused[FP4_PROJ_GATE_UP], model->type);
    fp4_status status = FP4_OK;
    for (int proj = 0; !status && proj < FP4_PROJ_COUNT; proj++)
        if (block->naming->weights[proj]) status = take_proj(layout, block, proj, err);
    return status;
}

static fp4_status find_recorded(fp4_model_layout *layout, const fp4_ffn *block, const char *what,
                                fp4_tensor *tensor, fp4_error *err)
{
    char *name =
        fp4_text("/layers/%d%s/%s", block->layer, fp4_capture_subgroup(block->naming), what);
    const bool integers = strcmp(what, "topk_ids") == 0;
    const fp4_status status = fp4_tensor_find(layout->activations, name, integers, tensor, err);
    fp4_arena_keep(&layout->arena, tensor->name);
    free(name);
    return status;
}

static fp4_status take_activations(fp4_model_layout *layout, fp4_ffn *block,
                                   const fp4_tensor *input, fp4_error *err)
{
    fp4_tensor other;
    fp4_error absent;
    if (fp4_dims_columns(&input->dims) != layout->model.hidden)
        return fp4_fail(
            err, FP4_ERR_INPUT,
            "%s: tensor %s is %s, but the model's hidden_size is %d; capture this model",
            layout->activations->path, input->name, fp4_dims_format(&input->dims).text,
            layout->model.hidden);
    if (!block->naming->routed) {
        block->has_middle = !find_recorded(layout, block, "middle", &other, &absent);
        return FP4_OK;
    }
    block->has_topk_weights = !find_recorded(layout, block, "topk_weights", &other, &absent);
    const fp4_status status = find_recorded(layout, block, "topk_ids", &other, err);
    if (status) fp4_error_prefix(err, "layer %d has experts, and needs routing", block->layer);
    return status;
}

static fp4_status add_block(fp4_model_layout *layout, fp4_ffn block, fp4_error *err)
{
    fp4_tensor input = {0};
    fp4_error absent;
    if (layout->activations && find_recorded(layout, &block, "input", &input, &absent)) {
        if (layout->unrecorded++ == 0) *err = absent; /* reported if no block has an input */
        return FP4_OK;
    }
    fp4_status status = take_weights(layout, &block, err);
    if (!status && layout->activations) status = take_activations(layout, &block, &input, err);
    if (status) return status;
    layout->blocks = fp4_grow(layout->blocks, layout->block_count, sizeof block);
    layout->blocks[layout->block_count++] = block;
    return FP4_OK;
}

static bool has_layer(const fp4_model_layout *layout, const char *prefix, int layer)
{
    const fp4_checkpoint *all = fp4_checkpoint_of(layout->weights);
    char start[64];
    const int length = snprintf(start, sizeof start, "%s%d.", prefix, layer);
    for (int i = 0; i < all->count; i++)
        if (strncmp(all->entries[i].tensor->name, start, length) == 0) return true;
    return false;
}

static fp4_status add_layer(fp4_model_layout *layout, int layer, fp4_error *err)
{
    if (!has_layer(layout, layout->prefix, layer))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: config.json has %d layers, but no tensor's name begins with %s%d; "
                        "download the whole checkpoint",
                        layout->weights->path, layout->model.layers, layout->prefix, layer);
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < FP4_COUNT(namings); i++) {
        const fp4_ffn block = {.naming = &namings[i], .layer = layer};
        if (has_block(layout, &block)) status = add_block(layout, block, err);
    }
    return status;
}

static fp4_status add_layers(fp4_model_layout *layout, fp4_error *err)
{
    const fp4_checkpoint *all = fp4_checkpoint_of(layout->weights);
    layout->used = fp4_arena_array(&layout->arena, all->count, sizeof *layout->used);
    for (int i = 0; !layout->prefix && i < FP4_COUNT(prefixes); i++)
        if (has_layer(layout, prefixes[i], 0)) layout->prefix = prefixes[i];
    fp4_status status = FP4_OK;
    for (int layer = 0; !status && layout->prefix && layer < layout->model.layers; layer++)
        status = add_layer(layout, layer, err);
    if (status || layout->block_count) return status;
    if (layout->unrecorded) return FP4_ERR_INPUT;

    const fp4_checkpoint_entry *largest = NULL;
    for (const fp4_checkpoint_entry *entry = all->entries; entry < all->entries + all->count;
         entry++)
        if (strpbrk(entry->tensor->name, "0123456789") &&
            (!largest || entry->tensor->bytes > largest->tensor->bytes))
            largest = entry;
    return fp4_fail(
        err, FP4_ERR_INPUT,
        "%s: no block is named as in Llama, Qwen, Mixtral or gpt-oss%s%s; write the job "
        "by hand",
        layout->weights->path, largest ? ", but there is " : "",
        largest ? largest->tensor->name : "");
}

fp4_status fp4_layout_read(fp4_model_layout *layout, const char *folder, const char *activations,
                           fp4_error *err)
{
    struct stat about;
    *layout = (fp4_model_layout){0};
    if (stat(folder, &about) != 0 || !S_ISDIR(about.st_mode))
        return fp4_fail(
            err, FP4_ERR_INPUT,
            "%s: no such folder; name the one with config.json and the safetensors files", folder);
    fp4_status status = fp4_checkpoint_source(folder, &layout->weights, err);
    if (!status) status = fp4_read_model_config(folder, &layout->model, err);
    if (!status && activations) status = fp4_source_open(activations, &layout->activations, err);
    return status ? status : add_layers(layout, err);
}

void fp4_layout_free(fp4_model_layout *layout)
{
    if (layout->weights) layout->weights->close(layout->weights);
    if (layout->activations) layout->activations->close(layout->activations);
    free(layout->blocks);
    fp4_arena_free(&layout->arena);
}

bool fp4_layout_omits(const fp4_model_layout *layout, int entry)
{
    const fp4_safetensor *tensor = fp4_checkpoint_of(layout->weights)->entries[entry].tensor;
    return !layout->used[entry] && (tensor->dims.rank >= 2 || tensor->bytes >= LARGE_VECTOR_BYTES);
}
