/* Matches the layers' weights with the checkpoint's tensors, and refuses those that no loader would
 * read packed. */
#include "io/checkpoint/members.h"
#include "io/export/steps.h"

/* Loaders unpack only Linear modules, and would fill any other packed module with random values. A
 * checkpoint does not record module types, so this goes by well-known names. */
static bool is_not_linear(const fp4_export *plan, const char *name)
{
    static const char *const marks[] = {"*embed*",    "*wte.*",        "*wpe.*", "*shared.weight",
                                        "*.router.*", "*.gate.weight", NULL};
    const json_t *config = plan->checkpoint->config;
    const json_t *text = json_object_get(config, "text_config");
    return fp4_matches_any(name, marks) ||
           (strstr(name, "lm_head.") &&
            (json_is_true(json_object_get(config, "tie_word_embeddings")) ||
             json_is_true(json_object_get(text, "tie_word_embeddings"))));
}

/* The job must have read the tensor as the model does, or its codes mean nothing to a loader. An
 * unknown family is taken to have its stacks as the job has them. */
static fp4_status check_layout(const fp4_export *plan, const fp4_studied_weight *weight,
                               const fp4_tensor *tensor, fp4_error *err)
{
    fp4_stack stack;
    const bool stacked = fp4_stack_of(plan->checkpoint, weight->name, &stack);
    const bool halves = strcmp(weight->role, "gate_up") == 0;
    free(stack.experts);
    if (tensor->dims.rank != 2 + stacked || (!stacked && !fp4_ends_with(weight->name, ".weight")))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s %s is not a linear module's [N, K] weight, nor a known stack of "
                        "experts; save the model as transformers does, or drop the layer",
                        weight->name, fp4_dims_format(&tensor->dims).text);
    const bool trusted = stacked && !plan->family;
    const bool transposed = trusted ? weight->transposed > 0 : stack.transposed;
    const bool interleaved =
        trusted ? weight->interleaved > 0 : fp4_family_has(plan->family, FP4_ALTERNATING);
    if (weight->transposed == !transposed || (halves && weight->interleaved == !interleaved) ||
        (stacked && halves != stack.is_gate_up))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "the job reads %s otherwise than a loader does, which is as %s%s with "
                        "transposed = %s; `fp4run init` writes it so",
                        weight->name, halves || stack.is_gate_up ? "gate_up" : "one matrix",
                        interleaved && stack.is_gate_up ? ", interleaved," : "",
                        transposed ? "true" : "false");
    const int64_t *own = tensor->dims.size + stacked, *studied = weight->dims.size + stacked;
    if (weight->dims.rank == tensor->dims.rank && own[transposed] == studied[0] * (1 + halves) &&
        own[!transposed] == studied[1] && (!stacked || own[-1] == studied[-1]))
        return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s is %s, but the layer multiplied with %s; name the checkpoint that was "
                    "studied",
                    weight->name, fp4_dims_format(&tensor->dims).text,
                    fp4_dims_format(&weight->dims).text);
}

static fp4_status check_input_scale(const fp4_export_layer *layer, const fp4_studied_weight *weight,
                                    fp4_error *err)
{
    const bool is_down = strcmp(weight->role, "down") == 0;
    const bool was_static = is_down ? layer->static_middle : layer->row->input_amax > 0;
    if (was_static && !layer->scheme.static_inputs)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it has `middle_amax` and no `input_amax`, and loaders give the FP8 inputs "
                        "of a block one kind of scale; give both, or neither");
    if (was_static || !layer->scheme.static_inputs || !layer->random_input) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "its input scale would come from %s; run on captured activations, give "
                    "`%s_amax`, or export MXFP4 or a recipe with inputs = \"none\"",
                    layer->random_input, is_down ? "middle" : "input");
}

static fp4_status check_weight(const fp4_export *plan, const fp4_export_layer *layer,
                               const fp4_studied_weight *weight, const fp4_tensor *tensor,
                               fp4_error *err)
{
    const int block = (int)fp4_max(fp4_coding_block(layer->scheme.weights), layer->scheme.hadamard);
    fp4_input_scales scales;
    const fp4_status status = fp4_examine_weight(tensor, &scales, err);
    const bool has_factors = scales.column_factors != NULL;
    free(scales.column_factors);
    if (status) return status;
    if (has_factors || fp4_stored_size(tensor->stored) == 0)
        return fp4_fail(err, FP4_ERR_INPUT, "%s %s; study and export the model's bf16 original",
                        weight->name,
                        has_factors ? "has a pre_quant_scale" : "is quantized already");
    if (check_layout(plan, weight, tensor, err)) return FP4_ERR_INPUT;
    if (fp4_dims_columns(&weight->dims) % block != 0 || fp4_dims_count(&weight->dims) == 0)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s is %s, and loaders need K to be a whole number of blocks of %d; give "
                        "the layer the recipe `none`",
                        weight->name, fp4_dims_format(&tensor->dims).text, block);
    return check_input_scale(layer, weight, err);
}

static fp4_status claim_member(fp4_export *plan, const fp4_export_layer *layer,
                               const fp4_member *member, fp4_error *err)
{
    const char *name = member->tensor.name;
    fp4_entry_fate *fate = fp4_fate_of(plan, member->parts.values);
    if (is_not_linear(plan, name))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s is an embedding, a tied head or a router, which loaders do not unpack; "
                        "give the layer the recipe `none`",
                        name);
    if (fate->layer)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s is a weight of layer %s too; give one of them the recipe `none`", name,
                        fate->layer->row->layer);
    fate->layer = layer;
    return FP4_OK;
}

static fp4_status claim(fp4_export *plan, const fp4_export_layer *layer,
                        const fp4_studied_weight *weight, fp4_error *err)
{
    fp4_tensor tensor;
    fp4_status status = fp4_tensor_find(plan->source, weight->name, false, &tensor, err);
    if (status) fp4_error_prefix(err, "its weights must come from the checkpoint that is exported");
    if (!status) status = check_weight(plan, layer, weight, &tensor, err);
    free(tensor.name);
    fp4_members all;
    fp4_members_find(plan->checkpoint, weight->name, &all);
    for (int i = 0; !status && i < all.count; i++)
        status = claim_member(plan, layer, &all.items[i], err);
    if (!status && all.count > 1 && strcmp(weight->role, "gate_up") == 0)
        status = fp4_fail(err, FP4_ERR_INPUT, "%s is joined; name its members as `gate` and `up`",
                          weight->name);
    fp4_members_free(&all);
    return status;
}

fp4_status fp4_export_claim_weights(fp4_export *plan, fp4_error *err)
{
    plan->fates = fp4_arena_array(&plan->arena, plan->checkpoint->count, sizeof *plan->fates);
    for (const fp4_export_layer *own = plan->layers; own < plan->layers + plan->layer_count; own++)
        for (int i = 0; !own->spared && i < own->weight_count; i++) {
            if (!claim(plan, own, &own->weights[i], err)) continue;
            fp4_error_prefix(err, "layer %s under %s", own->row->layer, own->row->recipe);
            return FP4_ERR_INPUT;
        }
    return FP4_OK;
}
