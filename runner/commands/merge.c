#include <errno.h>

#include "io/uncached.h"
#include "runner/commands/command.h"
#include "runner/record/join.h"
#include "runner/record/judge.h"
#include "runner/record/merger.h"
#include "runner/report/report.h"

static int64_t time_of(const fp4_results *results)
{
    if (results->manifest.count > 0) return results->manifest.entries->time_ns;
    fp4_rank_row *ranks = NULL;
    int64_t count = 0, latest = 0;
    fp4_results_append_ranks(results, &ranks, &count);
    for (int64_t i = 0; i < count; i++) latest = fp4_max(latest, ranks[i].started_ns);
    free(ranks);
    return latest;
}

/* Only a part with a manifest can judge the others, so it comes before any without. */
static bool is_later(const fp4_merge_part *a, const fp4_merge_part *b)
{
    if (!a->results.manifest.entries != !b->results.manifest.entries)
        return a->results.manifest.entries;
    return a->time_ns > b->time_ns;
}

static fp4_status add_part(fp4_merger *merger, const char *path, bool is_output, fp4_error *err)
{
    fp4_merge_part *part = &merger->parts[merger->part_count++];
    const fp4_status status = fp4_results_load(path, false, &part->results, err);
    if (status) return status;
    if (is_output && fp4_reader_attribute(&part->results.reader, "shard") >= 0)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: it is a shard; name the merged file first", path);
    part->time_ns = time_of(&part->results);
    part->shards = fp4_shard_count(&part->results);
    part->is_output = is_output;
    if (is_later(part, merger->latest)) merger->latest = part;
    return FP4_OK;
}

/* Shards of release 0.1.0 show that their jobs differed, but not in which items. */
static void warn_of_old_shards(const fp4_merger *merger)
{
    const fp4_result_reader *latest = &merger->latest->results.reader;
    const int64_t job = fp4_reader_attribute(latest, "job_checksum");
    for (int i = 0; job >= 0 && !merger->latest->results.manifest.entries && i < merger->part_count;
         i++) {
        const fp4_result_reader *other = &merger->parts[i].results.reader;
        const int64_t own = fp4_reader_attribute(other, "job_checksum");
        if (own >= 0 && own != job)
            fp4_say("warning: %s and %s ran with different settings; `fp4run run JOB -o %s` redoes "
                    "what is stale",
                    other->path, latest->path, merger->path);
    }
}

static fp4_status merge(fp4_merger *merger, const fp4_texts *shards, const char *command,
                        fp4_error *err)
{
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < shards->count; i++)
        status = add_part(merger, shards->items[i], false, err);
    fp4_refresh_name(merger->path);
    if (!status && (fp4_stat_uncached(merger->path, &(struct stat){0}) || errno != ENOENT))
        status = add_part(merger, merger->path, true, err);
    if (status) return status;
    warn_of_old_shards(merger);
    status = fp4_merge_choose(merger, err);
    return status ? status : fp4_merge_write(merger, command, err);
}

static fp4_exit judge_merged(const char *path)
{
    fp4_results results;
    fp4_error err;
    fp4_exit result = FP4_EXIT_FAULT;
    if (!fp4_print_if_error(fp4_results_load(path, false, &results, &err), &err)) {
        fp4_say("wrote %s, with %s", path, fp4_format_count(results.count, "row").text);
        if (fp4_exit_for_rows(results.rows, results.count))
            fp4_say("not all are done and accepted; `fp4run report` shows which");
        result = fp4_judge_result(&results);
    }
    fp4_results_free(&results);
    return result;
}

fp4_exit fp4_command_merge(const fp4_command_line *arguments)
{
    const bool named = arguments->job.output;
    const fp4_texts shards = {arguments->operands.items + !named,
                              arguments->operands.count - !named};
    char *path = fp4_follow_links(named ? arguments->job.output : arguments->operands.items[0]);
    fp4_merger merger = {path, fp4_calloc(shards.count + 1, sizeof(fp4_merge_part))};
    merger.latest = merger.parts;
    fp4_lock lock = {0};
    fp4_error err;
    fp4_status status = shards.count
                            ? fp4_check_can_create(path, &err)
                            : fp4_fail(&err, FP4_ERR_INPUT, "merge: it needs OUT SHARD...");
    if (!status) status = fp4_take_result(&lock, path, &err);
    if (!status) status = merge(&merger, &shards, arguments->line, &err);
    for (int i = 0; i < merger.part_count; i++) fp4_results_free(&merger.parts[i].results);
    free(merger.parts);
    free(merger.candidates);
    const fp4_exit result = status ? fp4_print_if_error(status, &err) : judge_merged(path);
    fp4_lock_release(&lock);
    free(path);
    return result;
}
