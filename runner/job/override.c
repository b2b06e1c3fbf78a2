#include "runner/job/parse.h"

#include <stdlib.h>

#include "quant/alloc.h"
#include "runner/job/limits.h"
#include "runner/job/options.h"

/* The copy has no source line, which is how fp4_is_override() knows that it came from --set. */
static bool copy_into(config_setting_t *parent, const char *name, const config_setting_t *from)
{
    config_setting_t *to = config_setting_add(parent, name, config_setting_type(from));
    if (!to) return false;
    switch (config_setting_type(from)) {
    case CONFIG_TYPE_INT:
    case CONFIG_TYPE_INT64: return config_setting_set_int64(to, config_setting_get_int64(from));
    case CONFIG_TYPE_FLOAT: return config_setting_set_float(to, config_setting_get_float(from));
    case CONFIG_TYPE_BOOL: return config_setting_set_bool(to, config_setting_get_bool(from));
    case CONFIG_TYPE_STRING: return config_setting_set_string(to, config_setting_get_string(from));
    default: break;
    }
    for (int i = 0; i < config_setting_length(from); i++) {
        const config_setting_t *element = config_setting_get_elem(from, i);
        if (!copy_into(to, config_setting_name(element), element)) return false;
    }
    return true;
}

static bool assign(config_setting_t *group, const char *path, const config_setting_t *value)
{
    const char *dot = strchrnul(path, '.');
    char *name = fp4_text("%.*s", (int)(dot - path), path);
    config_setting_t *member = config_setting_get_member(group, name);
    /* A group stays if only one of its members is set. Anything else, such as `timing = false`,
     * makes way. */
    if (member && !(*dot && config_setting_is_group(member))) {
        config_setting_remove_elem(group, config_setting_index(member));
        member = NULL;
    }
    if (*dot && !member) member = config_setting_add(group, name, CONFIG_TYPE_GROUP);
    const bool done =
        *dot ? member && assign(member, dot + 1, value) : copy_into(group, name, value);
    free(name);
    return done;
}

/* A setting that exists only in layers is set in all of them. One that also exists at the top of
 * the job is set there, and in the layers that override it. */
static bool assign_everywhere(config_t *config, const char *path, const config_setting_t *value)
{
    char *head = fp4_text("%.*s", (int)strcspn(path, "."), path);
    const fp4_option *option = fp4_option_find(head, FP4_IN_LAYER);
    const bool layers_only = option && !(option->scopes & FP4_IN_JOB);
    const config_setting_t *layers = option ? config_lookup(config, "layers") : NULL;
    bool done = layers_only || assign(config_root_setting(config), path, value);
    for (int i = 0; done && layers && i < config_setting_length(layers); i++) {
        config_setting_t *layer = config_setting_get_elem(layers, i);
        if (config_setting_is_group(layer) &&
            (layers_only || config_setting_get_member(layer, head)))
            done = assign(layer, path, value);
    }
    free(head);
    return done;
}

static bool takes_text(const char *path)
{
    const fp4_option *option = fp4_option_find(path, FP4_IN_JOB | FP4_IN_LAYER);
    return option ? option->kind <= FP4_OPTION_TENSOR
                  : strncmp(path, "inputs.", strlen("inputs.")) == 0;
}

/* Parses the VALUE of --set. If it does not parse, it is taken as unquoted text, unless it begins
 * like a quoted text, a group or a list; then the syntax error is reported. */
static const config_setting_t *parse_value(config_t *config, const char *value, bool is_text,
                                           fp4_error *err)
{
    char *text = fp4_text("value = %s\n", value);
    const bool parsed = fp4_settings_parse(config, text, err);
    free(text);
    if (parsed && config_setting_length(config_root_setting(config)) == 1)
        return config_lookup(config, "value");
    const bool group = value[0] == '{' && strchr(value, '=');
    if (!parsed && (group || strspn(value, is_text ? "\"" : "\"[(") > 0)) return NULL;
    config_destroy(config);
    config_init(config);
    config_setting_t *bare =
        config_setting_add(config_root_setting(config), "value", CONFIG_TYPE_STRING);
    config_setting_set_string(bare, value);
    return bare;
}

static fp4_status set(config_t *config, const char *path, const char *equals, fp4_error *err)
{
    if (strlen(path) > FP4_LONGEST_WORD)
        return fp4_fail(err, FP4_ERR_INPUT, "the name is longer than %d bytes; shorten it",
                        FP4_LONGEST_WORD);
    if (strncmp(path, "inputs.", strlen("inputs.")) == 0 && !config_lookup(config, path))
        return fp4_fail(err, FP4_ERR_INPUT, "the job has no such input; name one in `inputs`");
    config_t scratch;
    config_init(&scratch);
    const config_setting_t *value =
        *equals ? parse_value(&scratch, equals + 1, takes_text(path), err) : NULL;
    const bool done = value && assign_everywhere(config, path, value);
    if (!done && (value || !*equals))
        fp4_error_set(err, "it sets nothing; write NAME=VALUE, as in timing.repeats=10");
    config_destroy(&scratch);
    return done ? FP4_OK : FP4_ERR_INPUT;
}

void fp4_override(config_t *config, const char *assignment, fp4_diagnostics *diagnostics)
{
    const char *equals = strchrnul(assignment, '=');
    char *path = fp4_text("%.*s", (int)(equals - assignment), assignment);
    fp4_error err;
    if (set(config, path, equals, &err)) {
        fp4_error_prefix(&err, "--set %s", assignment);
        fp4_diagnose_verbatim(diagnostics, err.text);
    }
    free(path);
}
