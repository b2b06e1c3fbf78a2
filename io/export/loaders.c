/* What transformers 5.27 and vLLM 0.35 make of an export. tests/loaders/ holds the warnings of
 * transformers against that loader; those of vLLM's GPU kernels come from its source. */
#include "io/export/fusion.h"
#include "io/export/steps.h"

/* What the packed modules have that some loader gets wrong. */
typedef struct {
    const fp4_module *expert;          /* the first */
    bool nvfp4_experts, expert_inputs; /* whether any has NVFP4 weights, or quantized inputs */
    bool mixed_experts;                /* they differ in their weights' format */
    bool rotated, mxfp4, dynamic_fp8, latent, dense;
    const char *input_rule; /* a recipe for inputs that no loader has */
    const char *stray;      /* a module outside the language model */
} findings;

/* Whether a loader quantizes inputs with the same scales as this recipe, apart from the last bit.
 */
static bool loader_has_rule(const char *recipe)
{
    static const char *const alike[] = {"",
                                        "none",
                                        "fp8*",
                                        "nvfp4",
                                        "mxfp4",
                                        "*-compressed-tensors",
                                        "nvfp4-torchao",
                                        "nvfp4-transformer-engine",
                                        NULL};
    return fp4_matches_any(recipe, alike);
}

static fp4_status check_module(const fp4_export *plan, const fp4_module *module, bool is_expert,
                               fp4_error *err)
{
    const fp4_scheme *scheme = &module->layer->scheme;
    const char *lack = NULL;
    if (scheme->hadamard && is_expert)
        lack = "no loader rotates the inputs of experts; give them a recipe without `hadamard`";
    else if (scheme->hadamard && fp4_checkpoint_find(plan->checkpoint, module->name, ".bias"))
        lack = "no loader rotates the input of a layer with a bias; give it a recipe without "
               "`hadamard`";
    else if (is_expert && fp4_coding_is_fp8(scheme->weights) && scheme->inputs != scheme->weights)
        lack = "servers run FP8 experts only with inputs of the same recipe; choose fp8 or "
               "fp8-token";
    else if (is_expert && fp4_family_has(plan->family, FP4_OWN_MXFP4) &&
             scheme->weights != FP4_CODING_MXFP4)
        lack = "loaders read this family's experts only in MXFP4; choose that, or `none`";
    if (!lack) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "layer %s under %s: %s", module->layer->row->layer,
                    module->layer->row->recipe, lack);
}

static void add_findings(const fp4_module *module, bool is_expert, findings *found)
{
    const fp4_scheme *scheme = &module->layer->scheme;
    if (is_expert && !found->expert) found->expert = module;
    if (is_expert) found->mixed_experts |= scheme->weights != found->expert->layer->scheme.weights;
    found->nvfp4_experts |= is_expert && scheme->weights == FP4_CODING_NVFP4;
    found->expert_inputs |= is_expert && scheme->inputs;
    found->dense |= !is_expert;
    found->rotated |= scheme->hadamard > 0;
    found->mxfp4 |= scheme->weights == FP4_CODING_MXFP4 && !fp4_coding_is_fp8(scheme->inputs);
    found->dynamic_fp8 |= !is_expert && scheme->inputs == FP4_CODING_FP8 && !scheme->static_inputs;
    found->latent |= scheme->inputs && fp4_ends_with(module->name, ".kv_b_proj");
    if (!loader_has_rule(module->layer->row->input_recipe))
        found->input_rule = module->layer->row->input_recipe;
    if (!fp4_is_in_language_model(module->name)) found->stray = module->name;
}

/* Whether some routed experts, stacked ones or single ones, stay in bf16. Those of a draft layer
 * past the model's last do not count, since transformers skips them. */
static bool has_unpacked_experts(const fp4_export *plan, bool stacked)
{
    fp4_model_config model;
    fp4_error unused;
    fp4_read_model_config(plan->checkpoint->config, &model, &unused);
    for (int i = 0; i < plan->checkpoint->count; i++) {
        const char *name = plan->checkpoint->entries[i].tensor->name;
        if (plan->fates[i].layer || !fp4_is_in_language_model(name)) continue;
        if (model.layers && strtol(name + strcspn(name, "0123456789"), NULL, 10) >= model.layers)
            continue;
        fp4_stack stack = {0};
        const bool expert = stacked
                                ? fp4_stack_of(plan->checkpoint, name, &stack)
                                : fp4_experts_prefix_length(name) && fp4_ends_with(name, ".weight");
        free(stack.experts);
        if (expert) return true;
    }
    return false;
}

/* Why transformers would not load the experts' weights as they are, or NULL. */
static const char *fault_with_experts(const fp4_export *plan, const findings *found)
{
    if (found->expert && fp4_family_has(plan->family, FP4_ONLY_STACKED))
        return "reads this family's experts only in bf16, and leaves packed ones random";
    if (found->nvfp4_experts) return "drops the global scales of NVFP4 experts";
    if (found->mixed_experts || has_unpacked_experts(plan, false))
        return "loads experts only if those of every layer are packed, in one format";
    return NULL;
}

static void warn_of_transformers(fp4_export *plan, const findings *found)
{
    const bool as_linears = fp4_family_has(plan->family, FP4_NEVER_STACKED);
    const char *fault = as_linears || plan->own_format ? NULL : fault_with_experts(plan, found);
    if (fault)
        FP4_NOTE(plan, "warning: transformers 5.27 %s; use vLLM", fault);
    else if (found->expert_inputs && !as_linears)
        FP4_NOTE(plan, "warning: transformers 5.27 leaves the inputs of experts unquantized");
    if (found->rotated)
        FP4_NOTE(plan, "warning: transformers 5.27 does not rotate inputs, and so computes "
                       "nonsense; use vLLM, without tensor parallelism");
}

static void warn_of_vllm(fp4_export *plan, const findings *found)
{
    if (plan->separate)
        FP4_NOTE(plan, "warning: with --separate, vLLM may refuse the checkpoint or compute "
                       "nonsense; use transformers");
    if (found->mxfp4)
        FP4_NOTE(plan, "warning: vLLM 0.35 quantizes the inputs of MXFP4 layers on Blackwell and "
                       "not on Hopper, whatever the checkpoint says");
    if (found->dynamic_fp8)
        FP4_NOTE(plan, "warning: vLLM 0.35 may give FP8 inputs a scale for each token, and not the "
                       "study's one; fp8-token or `input_amax` is served as studied");
    if (found->latent)
        FP4_NOTE(plan, "warning: vLLM 0.35 unpacks kv_b_proj by multiplying it with a quantized "
                       "identity, which can scale it; give those layers inputs = \"none\"");
}

/* The family's own format has no way to say which layers are packed. */
static fp4_status check_own_format(fp4_export *plan, const findings *found, fp4_error *err)
{
    plan->own_format = found->expert && fp4_family_has(plan->family, FP4_OWN_MXFP4);
    if (!plan->own_format || !(found->dense || has_unpacked_experts(plan, true))) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "loaders read this family's MXFP4 experts only in every layer, and with all "
                    "else in bf16; export with --recipe none --recipe 'moe*=%s'",
                    found->expert->layer->row->recipe);
}

fp4_status fp4_export_check_loaders(fp4_export *plan, fp4_error *err)
{
    findings found = {0};
    for (const fp4_module *own = plan->modules; own < plan->modules + plan->module_count; own++) {
        if (!own->layer) continue;
        const bool is_expert = fp4_experts_prefix_length(own->name) > 0;
        if (check_module(plan, own, is_expert, err)) return FP4_ERR_INPUT;
        add_findings(own, is_expert, &found);
    }
    if (check_own_format(plan, &found, err)) return FP4_ERR_INPUT;
    warn_of_transformers(plan, &found);
    warn_of_vllm(plan, &found);
    if (found.input_rule)
        FP4_NOTE(plan,
                 "warning: a loader quantizes inputs by its own plain rule, not by %s, so "
                 "its errors will differ from the result's",
                 found.input_rule);
    if (!plan->family || found.stray)
        FP4_NOTE(plan,
                 "warning: %s is not in the language model of a known family, so a loader "
                 "may rename or fuse it unforeseen; check the loaded model",
                 found.stray ? found.stray : plan->modules->name);
    return FP4_OK;
}
