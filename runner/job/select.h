/* The part of a job that `--only` and `--shard` ask for. */
#ifndef FP4_RUNNER_JOB_SELECT_H
#define FP4_RUNNER_JOB_SELECT_H

#include "runner/job/job.h"

/* Whether the name is the pattern, or matches it as a shell would have it. */
bool fp4_name_matches(const char *pattern, const char *name);

/* Moves the other layers' names to job->omitted. A shard gets a result file of its own. */
void fp4_select_layers(fp4_job *job, const fp4_job_request *request);

bool fp4_job_omits(const fp4_job *job, const char *layer);

#endif
