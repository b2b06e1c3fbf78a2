/* Finds the settings of a job that change nothing. They are only warned of, since jobs that have
 * them have always run. */
#ifndef FP4_RUNNER_JOB_UNUSED_H
#define FP4_RUNNER_JOB_UNUSED_H

#include "runner/job/job.h"

/* The job must have been read without errors. All its layers count, whatever --only selects. */
void fp4_warn_of_unused_settings(const fp4_job *job);

#endif
