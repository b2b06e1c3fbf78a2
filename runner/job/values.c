#include "runner/job/settings.h"

#include <inttypes.h>
#include <strings.h>

#include "io/result/tables.h"
#include "runner/job/limits.h"

const char *fp4_setting_name(const config_setting_t *setting)
{
    while (!config_setting_name(setting)) setting = config_setting_parent(setting);
    return config_setting_name(setting);
}

bool fp4_is_sequence(const config_setting_t *setting)
{
    return config_setting_is_array(setting) || config_setting_is_list(setting);
}

const char *fp4_read_text(const fp4_setting_reader *reader, const config_setting_t *setting,
                          bool keep_g)
{
    fp4_error err = {"it must be text; put it in double quotes"};
    const char *text = config_setting_get_string(setting);
    if (text && !reader->variables) return fp4_arena_keep(reader->arena, fp4_text("%s", text));
    char *filled = text ? fp4_template_fill(text, reader->variables, keep_g, &err) : NULL;
    if (filled && strlen(filled) <= FP4_LONGEST_TEXT) return fp4_arena_keep(reader->arena, filled);
    if (filled)
        fp4_error_set(&err, "its variables make it longer than %d bytes; shorten it",
                      FP4_LONGEST_TEXT);
    free(filled);
    fp4_diagnose(reader->diagnostics, setting, "%s: %s", fp4_setting_name(setting), err.text);
    return NULL;
}

static bool is_valid_name(const char *name)
{
    for (const char *at = name; *at; at++)
        if (*at == '/' || *at == 0x7F || (unsigned char)*at < ' ') return false;
    return name[0] && strlen(name) < FP4_NAME_SIZE && strcmp(name, ".") != 0;
}

const char *fp4_read_name(const fp4_setting_reader *reader, const config_setting_t *setting)
{
    const char *name = fp4_read_text(reader, setting, false);
    if (!name || is_valid_name(name)) return name;
    fp4_diagnose(reader->diagnostics, setting,
                 "name \"%.300s\" cannot be stored; use 1 to 255 bytes, with no / or control "
                 "character, other than \".\"",
                 name);
    return NULL;
}

double fp4_number_in(const config_setting_t *setting)
{
    if (config_setting_type(setting) == CONFIG_TYPE_FLOAT) return config_setting_get_float(setting);
    return config_setting_is_number(setting) ? (double)config_setting_get_int64(setting) : NAN;
}

bool fp4_read_integer(const fp4_setting_reader *reader, const config_setting_t *setting,
                      int64_t min, int64_t max, int64_t *value)
{
    const double number = fp4_number_in(setting);
    const bool is_float = config_setting_type(setting) == CONFIG_TYPE_FLOAT;
    if (number != floor(number) || (is_float && fabs(number) >= 0x1p53))
        return fp4_diagnose(reader->diagnostics, setting,
                            "%s: it must be a whole number, without quotes",
                            fp4_setting_name(setting));
    const int64_t whole = is_float ? (int64_t)number : config_setting_get_int64(setting);
    if (whole < min || whole > max)
        return fp4_diagnose(reader->diagnostics, setting,
                            "%s: %" PRId64 " is out of range; give %" PRId64 " to %" PRId64,
                            fp4_setting_name(setting), whole, min, max);
    *value = whole;
    return true;
}

bool fp4_read_real(const fp4_setting_reader *reader, const config_setting_t *setting, double min,
                   double max, double *value)
{
    *value = fp4_number_in(setting);
    if (*value >= min && *value <= max) return true;
    return fp4_diagnose(reader->diagnostics, setting, "%s: it must be a number from %g to %g",
                        fp4_setting_name(setting), min, max);
}

bool fp4_read_bool(const fp4_setting_reader *reader, const config_setting_t *setting, bool *value)
{
    *value = config_setting_get_bool(setting);
    if (config_setting_type(setting) == CONFIG_TYPE_BOOL) return true;
    return fp4_diagnose(reader->diagnostics, setting,
                        "%s: it must be true or false, without quotes", fp4_setting_name(setting));
}

bool fp4_read_choice(const fp4_setting_reader *reader, const config_setting_t *setting,
                     const char *const *choices, int *index)
{
    const char *text = fp4_read_text(reader, setting, false);
    if (!text) return false;
    char list[256] = "";
    for (int i = 0; choices[i]; i++) {
        if (strcasecmp(text, choices[i]) == 0) {
            *index = i;
            return true;
        }
        const size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s\"%s\"", i ? ", " : "", choices[i]);
    }
    return fp4_diagnose(reader->diagnostics, setting, "%s: \"%s\" is not known; choose from %s",
                        fp4_setting_name(setting), text, list);
}
