/* Reads a job file's text, and parses it. */
#ifndef FP4_RUNNER_JOB_TEXT_H
#define FP4_RUNNER_JOB_TEXT_H

#include "runner/job/complaints.h"

/* Parses the file that `complaints` names. Gives its text, for free(), or NULL. */
char *fp4_job_parse(config_t *config, fp4_complaints *complaints);

#endif
