/* Turns the tree that libconfig has parsed into the checked settings of each layer. */
#ifndef FP4_RUNNER_JOB_SETTINGS_H
#define FP4_RUNNER_JOB_SETTINGS_H

#include "io/arena.h"
#include "runner/job/diagnostics.h"
#include "runner/job/options.h"
#include "runner/job/template.h"

/* --- Reads single values of a job file. Each call complains, and gives false or NULL, if it
 * cannot. */

typedef struct {
    fp4_arena *arena; /* gets the texts */
    fp4_diagnostics *diagnostics;
    const fp4_variables *variables; /* NULL outside a layer, where braces are plain text */
} fp4_setting_reader;

/* The setting's name, or for an element that of its array. */
const char *fp4_setting_name(const config_setting_t *setting);

/* An array or a list. */
bool fp4_is_sequence(const config_setting_t *setting);

const char *fp4_read_text(const fp4_setting_reader *reader, const config_setting_t *setting,
                          bool keep_g);

/* A layer's or a recipe's. */
const char *fp4_read_name(const fp4_setting_reader *reader, const config_setting_t *setting);

/* NaN if the setting is no number, with no complaint. */
double fp4_number_in(const config_setting_t *setting);

bool fp4_read_integer(const fp4_setting_reader *reader, const config_setting_t *setting,
                      int64_t min, int64_t max, int64_t *value);
bool fp4_read_real(const fp4_setting_reader *reader, const config_setting_t *setting, double min,
                   double max, double *value);
bool fp4_read_bool(const fp4_setting_reader *reader, const config_setting_t *setting, bool *value);

/* `choices` ends with NULL. Letter case does not matter. */
bool fp4_read_choice(const fp4_setting_reader *reader, const config_setting_t *setting,
                     const char *const *choices, int *index);

/* --- Reads a group of settings by the table of options. */

/* Sets the defaults of every option in those scopes. */
void fp4_settings_default(const fp4_setting_reader *reader, unsigned scopes,
                          fp4_settings *settings);

/* Changes `settings` by what the group has. False if a known setting was wrong or missing. */
bool fp4_settings_read(const fp4_setting_reader *reader, const config_setting_t *group,
                       fp4_scope scope, fp4_settings *settings);

/* A layer's setting of that name or, if it has none, the layer. */
const config_setting_t *fp4_setting_or_layer(const fp4_settings *layer, const char *name);

/* --- A layer's `each`: variables, whose values multiply. */

typedef struct {
    int variable_count;
    struct {
        const char *name, **values; /* no values: a range */
        int64_t first, count;
        int digits; /* that numbers are padded to, as in "00..29" */
    } variables[FP4_MAX_VARIABLES];
    int64_t combinations;
} fp4_each;

/* Without a `setting` there is one combination, of no variables. */
bool fp4_each_read(const fp4_setting_reader *reader, const config_setting_t *setting,
                   fp4_each *each);

/* The last variable changes fastest. */
fp4_variables fp4_each_combination(const fp4_each *each, int64_t index, fp4_arena *arena);

/* --- Counts what a job's layers would expand to, so that one that is too large costs nothing. */

/* False, with a complaint, past a limit. `recipe_count` is that of a layer with none of its own. */
bool fp4_check_size_limits(const fp4_setting_reader *reader, const config_setting_t *layers,
                           int recipe_count);

/* --- Which tensors each op takes. */

/* Complains of settings that the layer's op lacks or cannot use, and gives false if there are any.
 */
bool fp4_check_operands(fp4_diagnostics *diagnostics, const fp4_settings *layer);

#endif
