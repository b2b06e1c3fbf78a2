#include "runner/job/settings.h"

#include "io/result/tables.h"
#include "kernels/problem.h"
#include "runner/job/limits.h"

enum { BYTES_OF_A_VALUE = 16, LONGEST_NUMBER = 32 };

/* The totals are doubles, so that they cannot overflow. */
typedef struct {
    double items, groups, bytes;
} job_size;

static const config_setting_t *member(const config_setting_t *group, const char *name)
{
    return group && config_setting_is_group(group) ? config_setting_get_member(group, name) : NULL;
}

static double length_or(const config_setting_t *setting, double otherwise)
{
    return setting && fp4_is_sequence(setting) ? config_setting_length(setting) : otherwise;
}

/* The layer's number of groups, as far as the job's text gives it. A count that is out of range is
 * taken as 1 here, and gets its diagnostic when the layer is read. */
static double groups_of(const config_setting_t *layer)
{
    const config_setting_t *rows = member(layer, "rows"), *setting = member(layer, "groups");
    if (!setting) setting = member(rows, "groups");
    const double count = setting ? fp4_number_in(setting) : length_or(rows, 1);
    return count >= 1 && count <= FP4_MAX_GROUPS ? count : 1;
}

static size_t longest_value(const fp4_each *each)
{
    size_t longest = 0;
    for (int v = 0; v < each->variable_count; v++) {
        const char **values = each->variables[v].values;
        for (int64_t i = 0; i < (values ? each->variables[v].count : 1); i++)
            longest =
                fp4_max((int64_t)longest, values ? (int64_t)strlen(values[i]) : LONGEST_NUMBER);
    }
    return longest;
}

/* An upper bound on the memory for one copy of a setting, with its variables filled in. */
static double bytes_of(const config_setting_t *setting, size_t longest, double groups)
{
    double bytes = BYTES_OF_A_VALUE;
    for (int i = 0; i < config_setting_length(setting); i++)
        bytes += bytes_of(config_setting_get_elem(setting, i), longest, groups);
    const char *text = config_setting_get_string(setting);
    if (!text) return bytes;
    for (const char *at = text; *at; at++) bytes += *at == '{' ? 1 + (double)longest : 1;
    return fmin(bytes, FP4_LONGEST_TEXT) * (strstr(text, "{g}") ? groups : 1);
}

static void count_layer(const fp4_setting_reader *reader, const config_setting_t *layer,
                        int recipe_count, job_size *total)
{
    const config_setting_t *variables = member(layer, "each"), *recipes = member(layer, "recipes");
    fp4_each each;
    if (!fp4_each_read(reader, variables, &each)) return;
    const double copies = (double)each.combinations, groups = groups_of(layer);
    const size_t longest = longest_value(&each);
    total->items += copies * fmax(recipes ? length_or(recipes, 1) : recipe_count, 1);
    total->groups += copies * groups;
    for (int i = 0; i < config_setting_length(layer); i++) {
        const config_setting_t *setting = config_setting_get_elem(layer, i);
        if (setting != variables) total->bytes += copies * bytes_of(setting, longest, groups);
    }
}

bool fp4_check_size_limits(const fp4_setting_reader *reader, const config_setting_t *layers,
                           int recipe_count)
{
    job_size total = {0};
    for (int i = 0; i < config_setting_length(layers); i++)
        count_layer(reader, config_setting_get_elem(layers, i), recipe_count, &total);
    if (total.items > FP4_MAX_ITEMS)
        return fp4_diagnose(reader->diagnostics, layers, "the job has more than %d items; split it",
                            FP4_MAX_ITEMS);
    if (total.groups > FP4_MAX_JOB_GROUPS)
        return fp4_diagnose(reader->diagnostics, layers,
                            "the job has more than %d groups in all; split it", FP4_MAX_JOB_GROUPS);
    if (total.bytes > FP4_MAX_EXPANDED_GIB * 0x1p30)
        return fp4_diagnose(reader->diagnostics, layers,
                            "`each` and {g} make the job larger than %d GiB; split it",
                            FP4_MAX_EXPANDED_GIB);
    return true;
}
