/* Counts what a job's layers would expand to, so that one that is too large costs nothing. */
#ifndef FP4_RUNNER_JOB_SIZE_LIMITS_H
#define FP4_RUNNER_JOB_SIZE_LIMITS_H

#include "runner/job/values.h"

/* False, with a complaint, past a limit. `recipe_count` is that of a layer with none of its own. */
bool fp4_layers_fit(const fp4_reader *reader, const config_setting_t *layers, int recipe_count);

#endif
