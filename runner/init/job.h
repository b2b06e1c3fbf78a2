/* The text of a job for a surveyed checkpoint. */
#ifndef FP4_RUNNER_INIT_JOB_H
#define FP4_RUNNER_INIT_JOB_H

#include "runner/init/survey.h"

/* As the job is to spell them. */
typedef struct {
    const char *output, *weights, *activations;
} fp4_job_paths;

/* For free(). */
char *fp4_job_for(const fp4_survey *survey, const fp4_job_paths *paths);

#endif
