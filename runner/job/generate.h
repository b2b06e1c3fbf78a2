/* The text of a job for a surveyed checkpoint. */
#ifndef FP4_RUNNER_JOB_GENERATE_H
#define FP4_RUNNER_JOB_GENERATE_H

#include "io/checkpoint/model.h"

/* As the job is to spell them. */
typedef struct {
    const char *output, *weights, *activations;
} fp4_job_paths;

/* For free(). */
char *fp4_generate_job(const fp4_model_layout *layout, const fp4_job_paths *paths);

#endif
