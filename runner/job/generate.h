/* Writes the text of a job file for a checkpoint's blocks, for `fp4run init`. */
#ifndef FP4_RUNNER_JOB_GENERATE_H
#define FP4_RUNNER_JOB_GENERATE_H

#include "io/checkpoint/model.h"

/* The paths as the job file is to spell them. */
typedef struct {
    const char *output, *weights, *activations;
} fp4_job_paths;

/* Returns the job's text, which the caller frees. */
char *fp4_generate_job(const fp4_model_layout *layout, const fp4_job_paths *paths);

#endif
