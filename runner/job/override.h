/* --set NAME=VALUE */
#ifndef FP4_RUNNER_JOB_OVERRIDE_H
#define FP4_RUNNER_JOB_OVERRIDE_H

#include "runner/job/diagnostics.h"

/* Changes the parsed job. NAME may be a path, as in timing.repeats. VALUE is written as in a job
 * file, though text needs no quotes. It wins over a layer's own setting too. */
void fp4_override(config_t *config, const char *assignment, fp4_complaints *complaints);

#endif
