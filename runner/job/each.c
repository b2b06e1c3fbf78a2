#include "runner/job/settings.h"

#include <ctype.h>
#include <inttypes.h>

#include "io/result/tables.h"

/* Parses a decimal number, and returns the text after it, or NULL if there is none. */
static const char *read_bound(const char *text, int64_t *bound)
{
    char *end;
    *bound = strtoll(text, &end, 10);
    return isdigit((unsigned char)text[0]) && *bound < INT64_MAX ? end : NULL;
}

static bool read_range(const char *text, int64_t *first, int64_t *count)
{
    int64_t last = -1;
    if (text) text = read_bound(text, first);
    text = text && strncmp(text, "..", 2) == 0 ? read_bound(text + 2, &last) : NULL;
    if (!text || *text || last < *first) return false;
    *count = last - *first + 1;
    return true;
}

static const char **read_values(const fp4_setting_reader *reader, const config_setting_t *array)
{
    const int count = config_setting_length(array);
    const char **values = fp4_arena_array(reader->arena, count, sizeof *values);
    for (int i = 0; i < count; i++) {
        const config_setting_t *element = config_setting_get_elem(array, i);
        int64_t number = 0;
        if (!config_setting_is_number(element))
            values[i] = fp4_read_text(reader, element, false);
        else if (fp4_read_integer(reader, element, INT64_MIN, INT64_MAX, &number))
            values[i] = fp4_arena_keep(reader->arena, fp4_text("%" PRId64, number));
        if (!values[i]) return NULL;
    }
    return values;
}

static bool add_variable(const fp4_setting_reader *reader, const config_setting_t *setting,
                         fp4_each *each)
{
    const int index = each->variable_count++;
    const char *name = each->variables[index].name = config_setting_name(setting);
    int64_t *count = &each->variables[index].count;
    if (strcmp(name, "g") == 0)
        return fp4_diagnose(reader->diagnostics, setting,
                            "each: `g` is reserved for groups; choose another name");
    if (fp4_is_sequence(setting) && config_setting_length(setting) > 0) {
        *count = config_setting_length(setting);
        each->variables[index].values = read_values(reader, setting);
        if (!each->variables[index].values) return false;
    } else if (!read_range(config_setting_get_string(setting), &each->variables[index].first,
                           count)) {
        return fp4_diagnose(
            reader->diagnostics, setting,
            "each: `%s` has no values; give a rising range like \"0..29\", or an array", name);
    }
    const char *range = config_setting_get_string(setting);
    if (range && range[0] == '0')
        each->variables[index].digits = (int)fp4_min((int64_t)strcspn(range, "."), 32);
    if (*count > FP4_MAX_ITEMS / each->combinations)
        return fp4_diagnose(reader->diagnostics, setting,
                            "each: it makes more than %d layers; split the job", FP4_MAX_ITEMS);
    each->combinations *= *count;
    return true;
}

bool fp4_each_read(const fp4_setting_reader *reader, const config_setting_t *setting,
                   fp4_each *each)
{
    *each = (fp4_each){.combinations = 1};
    if (!setting) return true;
    if (!config_setting_is_group(setting) || config_setting_length(setting) > FP4_MAX_VARIABLES)
        return fp4_diagnose(
            reader->diagnostics, setting,
            "each: write it as a group of up to %d variables, like { i = \"0..29\"; }",
            FP4_MAX_VARIABLES);
    for (int i = 0; i < config_setting_length(setting); i++)
        if (!add_variable(reader, config_setting_get_elem(setting, i), each)) return false;
    return true;
}

fp4_variables fp4_each_combination(const fp4_each *each, int64_t index, fp4_arena *arena)
{
    fp4_variables bound = {.count = each->variable_count};
    for (int i = each->variable_count - 1; i >= 0; i--) {
        const int64_t own = index % each->variables[i].count;
        const char **values = each->variables[i].values;
        index /= each->variables[i].count;
        bound.names[i] = each->variables[i].name;
        bound.values[i] =
            values ? values[own]
                   : fp4_arena_keep(arena, fp4_text("%0*" PRId64, each->variables[i].digits,
                                                    each->variables[i].first + own));
    }
    return bound;
}
