/* Reads single values of a job file. Each call complains, and gives false or NULL, if it cannot. */
#ifndef FP4_RUNNER_JOB_VALUES_H
#define FP4_RUNNER_JOB_VALUES_H

#include "io/arena.h"
#include "runner/job/diagnostics.h"
#include "runner/job/options.h"
#include "runner/job/template.h"

typedef struct {
    fp4_arena *arena; /* gets the texts */
    fp4_complaints *complaints;
    const fp4_variables *variables; /* NULL outside a layer, where braces are plain text */
} fp4_reader;

/* The setting's name, or for an element that of its array. */
const char *fp4_setting_name(const config_setting_t *setting);

/* An array or a list. */
bool fp4_is_sequence(const config_setting_t *setting);

const char *fp4_read_text(const fp4_reader *reader, const config_setting_t *setting, bool keep_g);

/* A layer's or a recipe's. */
const char *fp4_read_name(const fp4_reader *reader, const config_setting_t *setting);

/* NaN if the setting is no number, with no complaint. */
double fp4_number_in(const config_setting_t *setting);

bool fp4_read_integer(const fp4_reader *reader, const config_setting_t *setting, int64_t least,
                      int64_t most, int64_t *value);
bool fp4_read_real(const fp4_reader *reader, const config_setting_t *setting, double least,
                   double most, double *value);
bool fp4_read_bool(const fp4_reader *reader, const config_setting_t *setting, bool *value);

/* `choices` ends with NULL. Letter case does not matter. */
bool fp4_read_choice(const fp4_reader *reader, const config_setting_t *setting,
                     const char *const *choices, int *index);

#endif
