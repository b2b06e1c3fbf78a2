#include "io/checkpoint/family.h"

#include "io/text.h"
#include "quant/alloc.h"

enum { MAX_LAYERS = 10000, MAX_EXPERTS = 32767, WIDEST = 1 << 24 };

/* Each row has a tiny model in tests/jobs/families.py, which the reference loaders must agree with.
 */
static const fp4_family families[] = {
    {"llama"},
    {"llama4", FP4_WEIGHS_INPUT | FP4_TRANSPOSED | FP4_NEVER_STACKED, .top_k = 1},
    {"llava"},
    {"mistral"},
    {"mistral3"},
    {"mixtral", FP4_NUMBERED, .top_k = 2},
    {"qwen2"},
    {"qwen2_5_vl"},
    {"qwen2_moe", .top_k = 4},
    {"qwen3"},
    {"qwen3_moe", .top_k = 8},
    {"qwen3_next", .top_k = 10},
    {"qwen3_vl"},
    {"qwen3_vl_moe", FP4_TRANSPOSED | FP4_EITHER_WAY | FP4_ONLY_STACKED, .top_k = 4},
    {"qwen3_5"},
    {"qwen3_5_moe", .top_k = 8},
    {"gemma3", FP4_GELU},
    {"gemma4", FP4_GELU | FP4_ONLY_STACKED},
    {"granite"},
    {"granitemoe", FP4_ONLY_STACKED, .top_k = 2},
    {"phi3"},
    {"glm4"},
    {"glm4_moe", .top_k = 8},
    {"deepseek_v2"},
    {"deepseek_v3", .top_k = 8},
    {"deepseek_v4", FP4_LIMITED | FP4_NUMBERED, .top_k = 6},
    {"ernie4_5"},
    {"ernie4_5_moe", .top_k = 6},
    {"minimax_m2", FP4_NUMBERED, .top_k = 8},
    {"gpt_oss", FP4_CLAMPED | FP4_ALTERNATING | FP4_TRANSPOSED | FP4_OWN_MXFP4, .top_k = 4},
};

static const fp4_family *find_family(const json_t *config)
{
    const char *type = json_string_value(json_object_get(config, "model_type"));
    for (int i = 0; type && i < FP4_COUNT(families); i++) {
        if (!fp4_starts_with(type, families[i].type)) continue;
        const char *rest = type + strlen(families[i].type);
        if (!rest[0] || strcmp(rest, "_text") == 0) return &families[i];
    }
    return NULL;
}

const fp4_family *fp4_family_of(const json_t *config)
{
    const fp4_family *inner = find_family(json_object_get(config, "text_config"));
    return inner ? inner : find_family(config);
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The first of the settings that is there and not null, or NULL. */
static const json_t *first_of(const json_t *config, const char *const *names)
{
    for (; *names; names++) {
        const json_t *value = json_object_get(config, *names);
        if (value && !json_is_null(value)) return value;
    }
    return NULL;
}

/* Leaves *count as it is if config.json has none of the names. */
static fp4_status read_count(const json_t *config, const char *const *names, int max, int *count,
                             fp4_error *err)
{
    const json_t *value = first_of(config, names);
    const json_int_t number = json_integer_value(value);
    if (value && (!json_is_integer(value) || number < 0 || number > max))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "`%s` is not a number from 0 to %d; repair it, or write the job by hand",
                        *names, max);
    if (value) *count = (int)number;
    return FP4_OK;
}

/* Refuses an activation constant that we cannot honour: swiglu_clamped has gpt-oss's values built
 * in, and the other activations take no constants. */
static fp4_status check_constant(const json_t *config, const char *name, double ours, bool clamped,
                                 fp4_error *err)
{
    const json_t *value = first_of(config, NAMES(name));
    if (!value || (clamped && json_number_value(value) == ours)) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "`%s` is %g, but only gpt-oss's activation, with %g, can be computed; write a "
                    "job of gemm layers by hand",
                    name, json_number_value(value), ours);
}

static fp4_status read_activation(const json_t *config, fp4_model_config *model, fp4_error *err)
{
    static const char *const names[][2] = {{"silu", "silu"},
                                           {"swish", "silu"},
                                           {"gelu_new", "gelu_tanh"},
                                           {"gelu_pytorch_tanh", "gelu_tanh"}};
    const bool clamped = fp4_family_has(model->family, FP4_CLAMPED);
    if ((!fp4_family_has(model->family, FP4_LIMITED) &&
         check_constant(config, "swiglu_limit", 7, clamped, err)) ||
        check_constant(config, "swiglu_alpha", 1.702, clamped, err))
        return FP4_ERR_INPUT;
    const char *name =
        json_string_value(first_of(config, NAMES("hidden_activation", "hidden_act")));
    if (!name && model->family)
        model->activation = fp4_family_has(model->family, FP4_GELU) ? "gelu_tanh" : "silu";
    for (int i = 0; name && i < FP4_COUNT(names); i++)
        if (strcmp(name, names[i][0]) == 0) model->activation = names[i][1];
    if (clamped) model->activation = "swiglu_clamped";
    if (model->activation) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "`hidden_act` is %s, and only silu and gelu_pytorch_tanh can be computed; "
                    "write a job of gemm layers by hand",
                    name ? name : "missing");
}

fp4_status fp4_read_model_config(const json_t *config, fp4_model_config *model, fp4_error *err)
{
    const char *type = json_string_value(json_object_get(config, "model_type"));
    *model = (fp4_model_config){.family = fp4_family_of(config)};
    snprintf(model->type, sizeof model->type, "%s", type ? type : "unnamed");
    fp4_make_printable(model->type);
    model->top_k = model->family ? model->family->top_k : 0;

    const json_t *nested = json_object_get(config, "text_config");
    const json_t *text = json_is_object(nested) ? nested : config;
    if (read_count(text, NAMES("num_hidden_layers"), MAX_LAYERS, &model->layers, err) ||
        read_count(text, NAMES("hidden_size"), WIDEST, &model->hidden, err) ||
        read_count(text,
                   NAMES("n_routed_experts", "num_experts", "num_local_experts", "moe_num_experts"),
                   MAX_EXPERTS, &model->experts, err) ||
        read_count(text,
                   NAMES("num_experts_per_tok", "experts_per_token", "top_k_experts", "moe_k"),
                   MAX_EXPERTS, &model->top_k, err))
        return FP4_ERR_INPUT;
    return read_activation(text, model, err);
}
