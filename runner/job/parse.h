/* Parses a job file, with the files that it includes. */
#ifndef FP4_RUNNER_JOB_PARSE_H
#define FP4_RUNNER_JOB_PARSE_H

#include "runner/job/diagnostics.h"

/* Parses the file that `complaints` names. Gives its text, with each included file in the place of
 * its @include, for free(); or NULL. */
char *fp4_job_parse(config_t *config, fp4_complaints *complaints);

/* Parses settings that come from no file, and so can include none. The error names no place. */
bool fp4_settings_parse(config_t *config, const char *text, fp4_error *err);

#endif
