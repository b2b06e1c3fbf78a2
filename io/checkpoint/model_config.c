#include "io/checkpoint/model.h"

#include "io/safetensors/safetensors.h"
#include "io/text.h"
#include "quant/alloc.h"

enum { MAX_LAYERS = 10000, MAX_EXPERTS = 32767, WIDEST = 1 << 24 };

static const fp4_model_family families[] = {
    {.type = "llama"},
    {.type = "mistral"},
    {.type = "qwen2"},
    {.type = "qwen3"},
    {.type = "qwen2_moe", .gate_up_order = "halves"},
    {.type = "qwen3_moe", .gate_up_order = "halves"},
    {.type = "mixtral", .gate_up_order = "halves"},
    {"gpt_oss", "interleaved", .transposed = true, .activation = "swiglu_clamped"},
};

/* Returns the setting `name`, or `other` if that is absent or null. `other` may be NULL. */
static const json_t *either(const json_t *config, const char *name, const char *other)
{
    const json_t *value = json_object_get(config, name);
    if (value && !json_is_null(value)) return value;
    return other ? either(config, other, NULL) : NULL;
}

static fp4_status read_count(const json_t *config, const char *name, const char *other, int min,
                             int max, int *count, fp4_error *err)
{
    const json_t *value = either(config, name, other);
    const json_int_t number = json_integer_value(value);
    if ((value && !json_is_integer(value)) || number < min || number > max)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "`%s` is not a number from %d to %d; name a model like Llama, Qwen, "
                        "Mixtral or gpt-oss, or write the job by hand",
                        name, min, max);
    *count = (int)number;
    return FP4_OK;
}

/* Refuses an activation constant that we cannot honour: swiglu_clamped has gpt-oss's values built
 * in, and the other activations take no constants. */
static fp4_status check_constant(const json_t *config, const char *name, double ours, bool clamped,
                                 fp4_error *err)
{
    const json_t *value = either(config, name, NULL);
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
    model->activation = model->family ? model->family->activation : NULL;
    const bool clamped = model->activation != NULL;
    fp4_status status = check_constant(config, "swiglu_limit", 7, clamped, err);
    if (!status) status = check_constant(config, "swiglu_alpha", 1.702, clamped, err);
    if (status || clamped) return status;
    const char *name = json_string_value(either(config, "hidden_activation", "hidden_act"));
    for (int i = 0; name && i < FP4_COUNT(names); i++)
        if (strcmp(name, names[i][0]) == 0) model->activation = names[i][1];
    if (model->activation) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "`hidden_act` is %s, and only silu and gelu_pytorch_tanh can be computed; "
                    "write a job of gemm layers by hand",
                    name ? name : "missing");
}

static fp4_status read_settings(const json_t *whole, fp4_model_config *model, fp4_error *err)
{
    const char *type = json_string_value(json_object_get(whole, "model_type"));
    snprintf(model->type, sizeof model->type, "%s", type ? type : "unnamed");
    fp4_make_printable(model->type);
    for (int i = 0; i < FP4_COUNT(families); i++)
        if (strcmp(model->type, families[i].type) == 0) model->family = &families[i];

    const json_t *text = json_object_get(whole, "text_config"); /* multimodal models nest it */
    const json_t *config = json_is_object(text) ? text : whole;
    const char *experts =
        either(config, "n_routed_experts", NULL) ? "n_routed_experts" : "num_experts";
    if (read_count(config, "num_hidden_layers", NULL, 1, MAX_LAYERS, &model->layers, err) ||
        read_count(config, "hidden_size", NULL, 1, WIDEST, &model->hidden, err) ||
        read_count(config, experts, "num_local_experts", 0, MAX_EXPERTS, &model->experts, err))
        return FP4_ERR_INPUT;
    if (model->experts && read_count(config, "num_experts_per_tok", "experts_per_token", 1,
                                     model->experts, &model->top_k, err))
        return FP4_ERR_INPUT;
    return read_activation(config, model, err);
}

fp4_status fp4_read_model_config(const char *folder, fp4_model_config *model, fp4_error *err)
{
    char *path = fp4_text("%s/config.json", folder);
    json_t *config;
    *model = (fp4_model_config){0};
    fp4_status status = fp4_json_load(path, &config, err);
    if (!status) {
        status = read_settings(config, model, err);
        if (status) fp4_error_prefix(err, "%s", path);
    }
    json_decref(config);
    free(path);
    return status;
}
