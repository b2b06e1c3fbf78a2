/* A job file, read and expanded into the settings of each layer. It opens no input. */
#ifndef FP4_RUNNER_JOB_JOB_H
#define FP4_RUNNER_JOB_JOB_H

#include "runner/job/settings.h"

typedef struct {
    const char **items;
    int count;
} fp4_texts;

/* What the command line asks for. Its paths are relative to the working directory. */
typedef struct {
    const char *path, *output;
    fp4_texts overrides; /* NAME=VALUE */
    fp4_texts only;      /* patterns of layer names */
    const char *shard;   /* I/N, or NULL */
} fp4_job_request;

typedef struct {
    const char *alias, *path;
    const config_setting_t *source;
} fp4_input;

typedef struct {
    const char *text;
    const char *output; /* NULL if neither the job nor the request names one */
    fp4_input *inputs;
    int input_count;
    fp4_settings *all_layers; /* those that could be read without errors */
    fp4_settings *layers;     /* those of them that --only and --shard select; it may be the same */
    int all_count, layer_count;
    fp4_texts only;
    bool overridden;   /* by some --set */
    int shard, shards; /* both 0 without --shard */
    bool replicated;
    fp4_accept_rules accept;
    fp4_diagnostics diagnostics;
    fp4_arena arena;
    config_t config;
} fp4_job;

/* Errors go into job->diagnostics. The caller frees the job even if there are some. */
void fp4_job_read(fp4_job *job, const fp4_job_request *request);

void fp4_job_free(fp4_job *job);

/* Gives a layer a copy of its recipes, which it may have shared with others, to be changed. */
fp4_named_recipe *fp4_own_recipes(fp4_job *job, fp4_settings *layer);

/* --- The part of a job that `--only` and `--shard` ask for. */

/* Whether the name equals the pattern, or matches it as a shell wildcard. */
bool fp4_name_matches(const char *pattern, const char *name);

/* Narrows job->layers to the requested ones, and gives a shard a result file of its own. */
void fp4_select_layers(fp4_job *job, const fp4_job_request *request);

/* Whether --only, if there is any, asks for the layer. */
bool fp4_job_requests(const fp4_job *job, const char *layer);

#endif
