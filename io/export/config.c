/* Writes config.json, with a quantization_config that claims exactly the packed modules. */
#include "io/export/fusion.h"
#include "io/export/pack.h"
#include "io/export/steps.h"

/* Each loader puts a language model under its own choice of these, and under nothing else. So this
 * start matches its modules in every loader, and not those of a vision tower or a draft model. */
static const char *const wrappers[] = {"model.", "language_model."};
static const char ANY_WRAPPER[] = "re:(model\\.|language_model\\.)*";

/* Some loaders keep this name, and others call the block mlp. */
static const char SPARSE_BLOCK[] = "block_sparse_moe";

static const char BF16[] = "bfloat16";

static const char *unwrapped(const char *name)
{
    for (int i = 0; i < FP4_COUNT(wrappers); i++)
        if (fp4_starts_with(name, wrappers[i])) return unwrapped(name + strlen(wrappers[i]));
    return name;
}

/* The name as a regular expression, for any expert's number. The caller frees it. */
static char *as_pattern(const char *name)
{
    char *text;
    size_t size;
    FILE *out = fp4_open_text(&text, &size);
    const int experts = fp4_experts_prefix_length(name);
    const char *at = name;
    if (fp4_starts_with(name, SPARSE_BLOCK)) {
        fprintf(out, "(%s|mlp)", SPARSE_BLOCK);
        at += strlen(SPARSE_BLOCK);
    }
    for (; *at; at++)
        if (experts && at == name + experts) {
            fputs("\\d+", out);
            at += strspn(at, "0123456789") - 1;
        } else {
            fprintf(out, strchr(".^$*+?()[]{}|\\", *at) ? "\\%c" : "%c", *at);
        }
    fp4_close_text(out);
    return text;
}

/* The member of an object that has that name. It is made by `make` if need be. */
static json_t *member(json_t *object, const char *name, json_t *(*make)(void))
{
    if (!json_object_get(object, name) && json_object_set_new_nocheck(object, name, make()))
        fp4_no_memory();
    return json_object_get(object, name);
}

static void append(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value)) fp4_no_memory();
}

/* `claims` has a member for the pattern of each name after "layers.N.", which has one for each such
 * N. A module outside the layers has its whole pattern there, with no members. */
static void claim(json_t *claims, const char *module)
{
    const char *name = unwrapped(module),
               *number = name + (fp4_starts_with(name, "layers.") ? strlen("layers.") : 0);
    const int digits = number > name ? (int)strspn(number, "0123456789") : 0;
    const bool in_layer = digits > 0 && number[digits] == '.';
    char *rest = as_pattern(in_layer ? number + digits + 1 : name);
    char *key = fp4_text("%s%s", in_layer ? "\\." : "", rest),
         *layer = fp4_text("%.*s", digits, number);
    json_t *layers = member(claims, key, json_object);
    if (in_layer) member(layers, layer, json_null);
    free(layer);
    free(key);
    free(rest);
}

/* vLLM claims a fused module by the names of all its members. Where the model lacks one, as v in
 * some layers of Gemma 4, it needs the fused name itself. */
static void claim_fused(const fp4_export *plan, json_t *claims, const char *module)
{
    const fp4_linear_naming *fusion = fp4_fusion_of(module);
    if (!fusion || plan->separate) return;
    char *fused = fp4_fused_name(module);
    int members = 0, present = 0;
    for (; fusion->members[members]; members++) {
        char *name = fp4_text("%.*s%s", (int)(strlen(fused) - strlen(fusion->fused)), fused,
                              fusion->members[members]);
        present += fp4_checkpoint_find(plan->checkpoint, name, ".weight") != NULL;
        free(name);
    }
    if (present > 1 && present < members) claim(claims, fused);
    free(fused);
}

static json_t *target_of(const char *pattern, json_t *layers)
{
    char *text;
    size_t size;
    FILE *out = fp4_open_text(&text, &size);
    const char *layer, *before = "layers\\.(";
    json_t *unused;
    fputs(ANY_WRAPPER, out);
    json_object_foreach(layers, layer, unused)
    {
        fprintf(out, "%s%s", before, layer);
        before = "|";
    }
    fprintf(out, "%s%s$", json_object_size(layers) ? ")" : "", pattern);
    fp4_close_text(out);
    json_t *target = json_string(text);
    free(text);
    return target;
}

/* The targets for all modules whose scheme has that name. */
static json_t *targets_of(const fp4_export *plan, const char *scheme)
{
    json_t *claims = json_object(), *targets = json_array(), *layers;
    for (const fp4_module *own = plan->modules; own < plan->modules + plan->module_count; own++)
        if (own->layer && strcmp(fp4_scheme_name(&own->layer->scheme).text, scheme) == 0) {
            claim(claims, own->name);
            claim_fused(plan, claims, own->name);
        }
    const char *pattern;
    json_object_foreach(claims, pattern, layers) append(targets, target_of(pattern, layers));
    json_decref(claims);
    return targets;
}

/* The weights are rotated already, and the loader rotates the inputs. */
static void add_rotation(json_t *config, int hadamard, json_t *targets)
{
    json_t *groups =
        member(member(config, "transform_config", json_object), "config_groups", json_object);
    char *name = fp4_rotation_name(hadamard);
    if (!json_object_get(groups, name) &&
        json_object_set_new(
            groups, name,
            json_pack("{s:s, s:i, s:[]}", "type", "hadamard", "head_dim", hadamard, "apply")))
        fp4_no_memory();
    json_t *apply = json_object_get(json_object_get(groups, name), "apply");
    append(apply, json_pack("{s:O, s:s}", "targets", targets, "location", "input"));
    append(apply, json_pack("{s:O, s:s, s:b}", "targets", targets, "location", "weight_input",
                            "inverse", true));
    free(name);
}

static void add_group(const fp4_export *plan, const fp4_scheme *scheme, json_t *config,
                      json_t *seen)
{
    const fp4_scheme_text name = fp4_scheme_name(scheme);
    if (json_object_get(seen, name.text)) return;
    json_t *group = fp4_scheme_json(scheme), *targets = targets_of(plan, name.text);
    json_t *format = json_object_get(group, "format"), *so_far = json_object_get(config, "format");
    char key[32];
    snprintf(key, sizeof key, "group_%d", fp4_number_of(seen, name.text));
    if (json_object_set_new(group, "targets", targets) ||
        json_object_set_new(member(config, "config_groups", json_object), key, group) ||
        json_object_set_new(config, "format",
                            !so_far || json_equal(so_far, format) ? json_incref(format)
                                                                  : json_string("mixed-precision")))
        fp4_no_memory();
    if (scheme->hadamard) add_rotation(config, scheme->hadamard, targets);
}

/* transformers takes the first group that mentions "experts" for that of the routed ones, so theirs
 * must come before that of any shared experts. */
static json_t *compressed_tensors_config(const fp4_export *plan)
{
    json_t *config = json_pack("{s:s, s:s, s:[]}", "quant_method", "compressed-tensors",
                               "quantization_status", "compressed", "ignore");
    json_t *seen = json_object();
    for (int experts = 1; experts >= 0; experts--)
        for (const fp4_module *own = plan->modules; own < plan->modules + plan->module_count; own++)
            if (own->layer && (fp4_experts_prefix_length(own->name) > 0) == experts)
                add_group(plan, &own->layer->scheme, config, seen);
    json_decref(seen);
    return config;
}

/* Has a config, and those of its parts, name bf16. Returns whether any named another type. */
static bool name_bf16(json_t *config)
{
    bool changed = false;
    const char *key;
    json_t *value;
    json_object_foreach(config, key, value)
    {
        const bool is_type = strcmp(key, "dtype") == 0 || strcmp(key, "torch_dtype") == 0;
        if (fp4_ends_with(key, "_config")) changed |= name_bf16(value);
        if (!is_type || !json_is_string(value)) continue;
        changed |= strcmp(json_string_value(value), BF16) != 0;
        if (json_string_set(value, BF16)) fp4_no_memory();
    }
    return changed;
}

/* The study ran in bf16, and transformers unpacks FP4 to that whatever the model's type is. Where
 * the config names no type, it would take that of the first tensor. */
static void set_dtype(fp4_export *plan, json_t *config)
{
    if (name_bf16(config))
        FP4_NOTE(plan, "the new config.json has the dtype %s, in which the study ran", BF16);
    if (!json_is_string(json_object_get(config, "dtype")) &&
        !json_is_string(json_object_get(config, "torch_dtype")) &&
        json_object_set_new(config, "dtype", json_string(BF16)))
        fp4_no_memory();
}

fp4_status fp4_export_write_config(fp4_export *plan, const fp4_new_folder *folder, fp4_error *err)
{
    json_t *whole = json_deep_copy(plan->checkpoint->config);
    json_t *config = plan->own_format
                         ? json_pack("{s:s, s:[ssss]}", "quant_method", "mxfp4",
                                     "modules_to_not_convert", "model.layers.*.self_attn",
                                     "model.layers.*.mlp.router", "model.embed_tokens", "lm_head")
                         : compressed_tensors_config(plan);
    json_object_del(json_object_get(whole, "text_config"), "quantization_config");
    if (json_object_set_new(whole, "quantization_config", config)) fp4_no_memory();
    set_dtype(plan, whole);
    const fp4_status status = fp4_folder_put_json(folder, "config.json", whole, err);
    json_decref(whole);
    return status;
}
