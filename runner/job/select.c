#include "runner/job/job.h"

#include <fnmatch.h>

#include "io/result/tables.h"

bool fp4_name_matches(const char *pattern, const char *name)
{
    return strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0;
}

/* Parses I/N. Shard N means shard 0, so that a Slurm job array may count from 0 or from 1. */
static bool read_shard(fp4_job *job, const char *text)
{
    char *slash, *end = NULL;
    const long index = strtol(text, &slash, 10);
    const long count = slash > text && *slash == '/' ? strtol(slash + 1, &end, 10) : 0;
    if (count < 1 || count > FP4_MAX_ITEMS || *end || index < 0 || index > count)
        return fp4_diagnose(&job->diagnostics, NULL,
                            "--shard %s: write I/N, with I from 0 to N - 1, as in 0/4", text);
    job->shard = (int)(index % count);
    job->shards = (int)count;
    return true;
}

/* study.h5 gives study.shard-0-of-4.h5. */
static const char *shard_output(fp4_job *job)
{
    const char *dot = strrchr(basename(job->output), '.');
    const int stem = (int)(dot ? (size_t)(dot - job->output) : strlen(job->output));
    return fp4_arena_keep(&job->arena, fp4_text("%.*s.shard-%d-of-%d%s", stem, job->output,
                                                job->shard, job->shards, job->output + stem));
}

bool fp4_job_requests(const fp4_job *job, const char *layer)
{
    for (int p = 0; p < job->only.count; p++)
        if (fp4_name_matches(job->only.items[p], layer)) return true;
    return job->only.count == 0;
}

static void check_pattern(fp4_job *job, const char *pattern)
{
    for (int i = 0; i < job->all_count; i++)
        if (fp4_name_matches(pattern, job->all_layers[i].name)) return;
    fp4_diagnose(&job->diagnostics, NULL,
                 "--only %s matches no layer; give a name or a pattern, as in 'ffn*'", pattern);
}

void fp4_select_layers(fp4_job *job, const fp4_job_request *request)
{
    if (request->shard && read_shard(job, request->shard) && job->output && !request->output)
        job->output = shard_output(job);
    job->all_layers = job->layers;
    job->all_count = job->layer_count;
    if (job->only.count == 0 && job->shards == 0) return;
    job->layers = NULL;
    job->layer_count = 0;
    for (int i = job->shard; i < job->all_count; i += job->shards ? job->shards : 1) {
        if (!fp4_job_requests(job, job->all_layers[i].name)) continue;
        job->layers = fp4_grow(job->layers, job->layer_count, sizeof *job->layers);
        job->layers[job->layer_count++] = job->all_layers[i];
    }
    const bool all_read = job->diagnostics.reported == 0;
    for (int p = 0; p < job->only.count && all_read; p++) check_pattern(job, job->only.items[p]);
}
