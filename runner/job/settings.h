/* Turns the tree that libconfig has parsed into the checked settings of each layer. */
#ifndef FP4_RUNNER_JOB_SETTINGS_H
#define FP4_RUNNER_JOB_SETTINGS_H

#include "io/arena.h"
#include "runner/job/diagnostics.h"
#include "runner/job/options.h"
#include "runner/job/template.h"

/* --- Single values. On a bad value, each call records a diagnostic and returns false or NULL. */

typedef struct {
    fp4_arena *arena; /* owns the texts that are read */
    fp4_diagnostics *diagnostics;
    const fp4_variables *variables; /* NULL outside a layer, where braces are plain text */
} fp4_setting_reader;

/* The setting's name or, for an element of an array, the array's name. */
const char *fp4_setting_name(const config_setting_t *setting);

/* Whether the setting is an array or a list. */
bool fp4_is_sequence(const config_setting_t *setting);

const char *fp4_read_text(const fp4_setting_reader *reader, const config_setting_t *setting,
                          bool keep_g);

/* Reads the name of a layer or a recipe, which must be usable as an HDF5 group's name. */
const char *fp4_read_name(const fp4_setting_reader *reader, const config_setting_t *setting);

/* The setting's value, or NaN if it is not a number. It records no diagnostic. */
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

/* Overwrites `settings` with those that the group has. Returns false if a known setting was wrong
 * or missing; an unknown one only gets a diagnostic. */
bool fp4_settings_read(const fp4_setting_reader *reader, const config_setting_t *group,
                       fp4_scope scope, fp4_settings *settings);

/* The layer's setting of that name or else the layer itself, as the location for a diagnostic. */
const config_setting_t *fp4_setting_or_layer(const fp4_settings *layer, const char *name);

/* --- A layer's `each`, which repeats the layer for every combination of its variables' values. */

typedef struct {
    int variable_count;
    struct {
        const char *name, **values; /* `values` is NULL for a range of numbers */
        int64_t first, count;
        int digits; /* the width to which numbers are padded, as in "00..29" */
    } variables[FP4_MAX_VARIABLES];
    int64_t combinations;
} fp4_each;

/* If `setting` is NULL, there are no variables and one combination. */
bool fp4_each_read(const fp4_setting_reader *reader, const config_setting_t *setting,
                   fp4_each *each);

/* The variables' values in the `index`-th combination. The last variable changes fastest. */
fp4_variables fp4_each_combination(const fp4_each *each, int64_t index, fp4_arena *arena);

/* --- Checks of whole layers. */

/* Estimates what the layers would expand to, so that a job that is too large is refused before it
 * takes memory. Returns false, with a diagnostic, if it exceeds a limit. `recipe_count` applies to
 * layers that list no recipes of their own. */
bool fp4_check_size_limits(const fp4_setting_reader *reader, const config_setting_t *layers,
                           int recipe_count);

/* Records a diagnostic for each setting that the layer's op needs and lacks, or has and cannot use.
 * Returns false if there are any. */
bool fp4_check_operands(fp4_diagnostics *diagnostics, const fp4_settings *layer);

#endif
