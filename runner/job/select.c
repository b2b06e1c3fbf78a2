#include "runner/job/job.h"

#include <fnmatch.h>

#include "io/result/tables.h"
#include "io/text.h"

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

static void keep_matching(fp4_job *job, const fp4_texts *patterns, bool *used)
{
    fp4_texts *omitted = &job->omitted;
    int kept = 0;
    omitted->items = fp4_calloc(job->layer_count, sizeof *omitted->items);
    for (int i = 0; i < job->layer_count; i++) {
        const char *name = job->layers[i].name;
        bool wanted = patterns->count == 0;
        for (int p = 0; p < patterns->count; p++)
            if (fp4_name_matches(patterns->items[p], name)) wanted = used[p] = true;
        if (wanted && (job->shards == 0 || i % job->shards == job->shard))
            job->layers[kept++] = job->layers[i];
        else
            omitted->items[omitted->count++] = name;
    }
    job->layer_count = kept;
    qsort(omitted->items, omitted->count, sizeof *omitted->items, fp4_compare_texts);
}

void fp4_select_layers(fp4_job *job, const fp4_job_request *request)
{
    const fp4_texts *patterns = &request->only;
    if (request->shard && read_shard(job, request->shard) && job->output && !request->output)
        job->output = shard_output(job);
    bool *used = fp4_calloc(patterns->count, sizeof *used);
    keep_matching(job, patterns, used);
    const bool all_read = job->diagnostics.reported == 0;
    for (int p = 0; p < patterns->count && all_read; p++)
        if (!used[p])
            fp4_diagnose(&job->diagnostics, NULL,
                         "--only %s matches no layer; give a name or a pattern, as in 'ffn*'",
                         patterns->items[p]);
    free(used);
}

bool fp4_job_omits(const fp4_job *job, const char *layer)
{
    return bsearch(&layer, job->omitted.items, job->omitted.count, sizeof layer,
                   fp4_compare_texts) != NULL;
}
