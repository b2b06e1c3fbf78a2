/* Finds the blocks of one layer: its attention's linear layers, and its feed-forward blocks. */
#include "io/checkpoint/members.h"
#include "io/checkpoint/model.h"
#include "io/text.h"

#define TEXT(...) ((const char *)fp4_arena_keep(&layout->arena, fp4_text(__VA_ARGS__)))

static void note(fp4_mishap *mishap, const fp4_error *why)
{
    if (mishap->count++ == 0) mishap->first = *why;
}

/* The full name of one of a layer's tensors, with `expert` for a job's {g}. The caller frees it. */
static char *full_name(const fp4_model_layout *layout, int layer, const char *name, int expert)
{
    const char *mark = strstr(name, "{g}");
    if (!mark) return fp4_text("%s%d.%s", layout->prefix, layer, name);
    return fp4_text("%s%d.%.*s%d%s", layout->prefix, layer, (int)(mark - name), name, expert,
                    mark + strlen("{g}"));
}

/* Whether the layer has the tensor, for any of its first `experts`. */
static bool has_tensor(const fp4_model_layout *layout, int layer, const char *name, int experts)
{
    bool found = false;
    for (int g = 0; !found && g < experts; g++) {
        char *full = full_name(layout, layer, name, g);
        found = fp4_parts_find(fp4_checkpoint_of(layout->weights), full).values != NULL;
        free(full);
    }
    return found;
}

static int tensors_per_weight(const fp4_model_layout *layout, const fp4_model_block *block)
{
    return block->kind == FP4_FFN_PER_EXPERT ? layout->model.experts : 1;
}

static void mark_used(fp4_model_layout *layout, const char *name)
{
    const fp4_checkpoint *checkpoint = fp4_checkpoint_of(layout->weights);
    fp4_members all;
    fp4_members_find(checkpoint, name, &all);
    for (const fp4_member *own = all.items; own < all.items + all.count; own++) {
        const fp4_checkpoint_entry *entries[] = {own->parts.values, own->parts.scales,
                                                 own->parts.tensor_scale};
        for (int i = 0; i < FP4_COUNT(entries); i++)
            if (entries[i]) layout->used[entries[i] - checkpoint->entries] = true;
    }
    fp4_members_free(&all);
}

static fp4_status find(fp4_model_layout *layout, int layer, const char *name, int expert,
                       fp4_tensor *tensor, fp4_error *err)
{
    char *full = full_name(layout, layer, name, expert);
    const fp4_status status = fp4_tensor_find(layout->weights, full, false, tensor, err);
    fp4_arena_keep(&layout->arena, tensor->name);
    free(full);
    return status;
}

/* This only refuses a shape that contradicts config.json; it guesses no layout. */
static fp4_status check_shape(const fp4_model_layout *layout, const fp4_model_block *block,
                              fp4_projection proj, const fp4_tensor *tensor, fp4_error *err)
{
    const fp4_model_config *model = &layout->model;
    const fp4_dims *dims = &tensor->dims;
    const bool stacked = block->kind == FP4_FFN_STACKED;
    const bool hidden_is_last = (proj != FP4_PROJ_DOWN) != block->transposed;
    if (dims->rank == 2 + stacked && (!stacked || dims->size[0] == model->experts) &&
        (block->linear || dims->size[stacked + hidden_is_last] == model->hidden))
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

/* Looks up one expert's tensor of a weight, with its bias and its input's scales. */
static fp4_status examine(fp4_model_layout *layout, fp4_model_block *block, fp4_projection proj,
                          int expert, fp4_error *err)
{
    fp4_model_weight *own = &block->weights[proj];
    fp4_tensor weight, bias;
    fp4_input_scales scales = {0};
    fp4_status status = find(layout, block->layer, own->name, expert, &weight, err);
    if (status && block->kind == FP4_FFN_PER_EXPERT)
        fp4_error_prefix(err, "layer %d lacks expert %d of %d", block->layer, expert,
                         layout->model.experts);
    if (!status) status = check_shape(layout, block, proj, &weight, err);
    if (!status && own->bias) status = find(layout, block->layer, own->bias, expert, &bias, err);
    if (!status) status = fp4_examine_weight(&weight, &scales, err);
    if (!status) {
        if (expert == 0 || fp4_stored_size(weight.stored) == 0) own->stored = weight.stored;
        own->k = fp4_dims_columns(&weight.dims);
        own->has_input_scale |= scales.amax > 0;
        own->has_pre_quant_scale |= scales.column_factors != NULL;
    }
    free(scales.column_factors);
    return status;
}

static bool is_recorded(fp4_model_layout *layout, const fp4_model_block *block, const char *what,
                        fp4_tensor *tensor, fp4_error *why)
{
    const char *name = TEXT("/layers/%d%s/%s", block->layer, block->captured, what);
    const bool integers = strcmp(what, "topk_ids") == 0;
    const fp4_status status = fp4_tensor_find(layout->activations, name, integers, tensor, why);
    fp4_arena_keep(&layout->arena, tensor->name);
    return !status;
}

static fp4_status take_activations(fp4_model_layout *layout, fp4_model_block *block,
                                   const fp4_tensor *input, fp4_error *err)
{
    const char *path = layout->activations->path;
    const int64_t k = block->linear ? block->weights[FP4_PROJ_DOWN].k : layout->model.hidden;
    fp4_tensor other;
    fp4_error absent;
    if (fp4_dims_columns(&input->dims) != k)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: tensor %s is %s, but the model's %s is %lld; capture this model", path,
                        input->name, fp4_dims_format(&input->dims).text,
                        block->linear ? "K there" : "hidden_size", (long long)k);
    if (!fp4_is_routed(block)) {
        block->has_middle = !block->linear && is_recorded(layout, block, "middle", &other, &absent);
        block->has_calibration = is_recorded(layout, block, "input_calibration", &other, &absent);
        return FP4_OK;
    }
    block->has_topk_weights = is_recorded(layout, block, "topk_weights", &other, &absent);
    if (block->has_topk_weights && fp4_family_has(layout->model.family, FP4_WEIGHS_INPUT))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: tensor %s: a %s model weighs its experts' inputs, not their outputs; "
                        "record the weighted `input`, and no `topk_weights`",
                        path, other.name, layout->model.type);
    if (is_recorded(layout, block, "topk_ids", &other, err)) return FP4_OK;
    fp4_error_prefix(err, "layer %d has experts, and needs routing", block->layer);
    return FP4_ERR_INPUT;
}

/* Adds a block whose weights have been examined, unless no input was captured for it. */
static fp4_status add_block(fp4_model_layout *layout, fp4_model_block *block, fp4_error *err)
{
    fp4_tensor input;
    fp4_error absent;
    if (layout->activations && !is_recorded(layout, block, "input", &input, &absent)) {
        note(&layout->unrecorded, &absent);
        return FP4_OK;
    }
    if (layout->activations && take_activations(layout, block, &input, err)) return FP4_ERR_INPUT;
    for (const fp4_model_weight *own = block->weights; own < block->weights + FP4_PROJ_COUNT; own++)
        for (int i = 0; i < 2 * tensors_per_weight(layout, block); i++) {
            const char *name = i % 2 ? own->bias : own->name;
            char *full = name ? full_name(layout, block->layer, name, i / 2) : NULL;
            if (full) mark_used(layout, full);
            free(full);
        }
    layout->blocks = fp4_grow(layout->blocks, layout->block_count, sizeof *block);
    layout->blocks[layout->block_count++] = *block;
    return FP4_OK;
}

/* --- Attention */

/* Examines the block that joins `count` modules. They share an input, so that of the first stands
 * for all. */
static fp4_status examine_linear(fp4_model_layout *layout, fp4_model_block *block, const char *stem,
                                 const char *const *modules, int count, fp4_error *err)
{
    const char *choices = modules[0];
    bool biased = false;
    for (int i = 0; i < count; i++) {
        if (i > 0) choices = TEXT("%s|%s", choices, modules[i]);
        biased |= has_tensor(layout, block->layer, TEXT("%s%s.bias", stem, modules[i]), 1);
    }
    const char *module = count > 1 ? TEXT("%s(%s)", stem, choices) : TEXT("%s%s", stem, choices);
    block->weights[FP4_PROJ_DOWN] =
        (fp4_model_weight){TEXT("%s.weight", module), biased ? TEXT("%s.bias", module) : NULL};
    return examine(layout, block, FP4_PROJ_DOWN, 0, err);
}

static fp4_status add_linear(fp4_model_layout *layout, int layer, const fp4_linear_naming *naming,
                             fp4_error *err)
{
    const char *present[FP4_MAX_FUSED];
    int count = 0;
    for (const char *const *member = naming->members; *member; member++)
        if (has_tensor(layout, layer, TEXT("%s%s.weight", naming->stem, *member), 1))
            present[count++] = *member;
    if (count == 0) return FP4_OK;
    fp4_model_block block = {layer, naming->layer,
                             .captured = TEXT("/%s%s", naming->stem, present[0])};
    fp4_error why;
    if (!examine_linear(layout, &block, naming->stem, present, count, &why))
        return add_block(layout, &block, err);
    if (count > 1) note(&layout->unjoined, &why);
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < count; i++) {
        block.linear = TEXT("%s_", present[i]);
        if (examine_linear(layout, &block, naming->stem, &present[i], 1, &why))
            note(&layout->unread, &why);
        else
            status = add_block(layout, &block, err);
    }
    return status;
}

fp4_status fp4_add_attention(fp4_model_layout *layout, int layer, fp4_error *err)
{
    fp4_status status = FP4_OK;
    for (const fp4_linear_naming *row = fp4_linear_namings; !status && row->stem; row++)
        if (row->layer) status = add_linear(layout, layer, row, err);
    return status;
}

/* --- Feed-forward blocks */

/* How many experts the layer's tensors have under a naming, whatever config.json says. It is 1 for
 * a dense naming, and 0 if the layer has no tensor with the naming's stem. */
static int count_experts(fp4_model_layout *layout, int layer, const fp4_ffn_naming *naming)
{
    const char *stem = TEXT("%s%d.%s", layout->prefix, layer, naming->stem);
    const fp4_checkpoint *checkpoint = fp4_checkpoint_of(layout->weights);
    const fp4_checkpoint_entry *first;
    const int count = fp4_checkpoint_range(checkpoint, stem, &first);
    int64_t experts = count > 0;
    for (int i = 0; naming->kind == FP4_FFN_PER_EXPERT && i < count; i++)
        experts = fp4_max(experts,
                          1 + strtoul(first[i].tensor->name + strlen(stem), NULL, 10) % INT16_MAX);
    if (naming->kind != FP4_FFN_STACKED) return (int)experts;
    const fp4_checkpoint_entry *down =
        fp4_parts_find(checkpoint, TEXT("%s%s", stem, naming->names->weights[FP4_PROJ_DOWN]))
            .values;
    return (int)(down ? fp4_max(fp4_min(down->tensor->dims.size[0], INT16_MAX), 1) : experts);
}

/* Names the block's weights, and returns whether the layer has it. For a dense block a down
 * projection alone does not count, since other namings have one too. */
static bool name_weights(fp4_model_layout *layout, fp4_model_block *block,
                         const fp4_ffn_naming *naming, int experts)
{
    const bool per_expert = naming->kind == FP4_FFN_PER_EXPERT;
    const char *stem = per_expert ? TEXT("%s{g}.", naming->stem) : naming->stem;
    bool found = false;
    for (int p = 0; p < FP4_PROJ_COUNT; p++) {
        const char *weight = naming->names->weights[p], *bias = naming->names->biases[p];
        fp4_model_weight *own = &block->weights[p];
        own->name = weight ? TEXT("%s%s", stem, weight) : NULL;
        own->bias = bias ? TEXT("%s%s", stem, bias) : NULL;
        if (own->bias && !has_tensor(layout, block->layer, own->bias, per_expert ? experts : 1))
            own->bias = NULL;
        if (own->name && (p != FP4_PROJ_DOWN || fp4_is_routed(block)))
            found |= has_tensor(layout, block->layer, own->name, per_expert ? experts : 1);
    }
    return found;
}

static fp4_status examine_block(fp4_model_layout *layout, fp4_model_block *block, fp4_error *err)
{
    const fp4_model_config *model = &layout->model;
    const char *folder = layout->weights->path, *fused = block->weights[FP4_PROJ_GATE_UP].name;
    const char *name = fused ? TEXT("%s%d.%s", layout->prefix, block->layer, fused) : NULL;
    if (fp4_is_routed(block) && (model->top_k < 1 || model->top_k > model->experts))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: layer %d has %d experts, but config.json has no `num_experts_per_tok` "
                        "from 1 to that; add it",
                        folder, block->layer, model->experts);
    if (fused && !model->family)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: %s is fused, and the layout in a %s model is unknown; write the job "
                        "by hand, with `gate_up_order` and `transposed`",
                        folder, name, model->type);
    fp4_stack stack = {0};
    if (fused) fp4_stack_of(fp4_checkpoint_of(layout->weights), name, &stack);
    block->transposed = stack.transposed;
    free(stack.experts);
    fp4_status status = FP4_OK;
    for (int p = 0; p < FP4_PROJ_COUNT; p++)
        for (int g = 0; !status && block->weights[p].name && g < tensors_per_weight(layout, block);
             g++)
            status = examine(layout, block, p, g, err);
    return status;
}

fp4_status fp4_add_feed_forward(fp4_model_layout *layout, int layer, fp4_error *err)
{
    fp4_status status = FP4_OK;
    bool has_experts = false;
    for (const fp4_ffn_naming *naming = fp4_ffn_namings; !status && naming->stem; naming++) {
        fp4_model_block block = {layer, .kind = naming->kind};
        const int experts = count_experts(layout, layer, naming);
        if (!experts || !name_weights(layout, &block, naming, experts)) continue;
        if (has_experts && block.kind == FP4_FFN_DENSE) block.kind = FP4_FFN_SHARED;
        if (fp4_is_routed(&block) && !layout->model.experts) layout->model.experts = experts;
        has_experts |= fp4_is_routed(&block);
        block.captured = block.kind == FP4_FFN_SHARED ? "/shared" : "";
        layout->has_feed_forward = true;
        status = examine_block(layout, &block, err);
        if (!status) status = add_block(layout, &block, err);
    }
    return status;
}
