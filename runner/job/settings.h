/* Reads a group of settings by the table of options. */
#ifndef FP4_RUNNER_JOB_SETTINGS_H
#define FP4_RUNNER_JOB_SETTINGS_H

#include "runner/job/values.h"

/* Sets the defaults of every option in those scopes. */
void fp4_settings_default(const fp4_reader *reader, unsigned scopes, fp4_settings *settings);

/* Changes `settings` by what the group has. False if a known setting was wrong or missing. */
bool fp4_settings_read(const fp4_reader *reader, const config_setting_t *group, fp4_scope scope,
                       fp4_settings *settings);

/* A layer's setting of that name or, if it has none, the layer. */
const config_setting_t *fp4_place_of(const fp4_settings *layer, const char *name);

#endif
