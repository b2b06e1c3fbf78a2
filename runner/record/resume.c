/* Keeps the finished items of an earlier run that are still valid. */
#include <xxhash.h>

#include "runner/plan/item.h"
#include "runner/record/judge.h"
#include "runner/record/previous.h"

int64_t fp4_rules_checksum(const fp4_accept_rules *own)
{
    const double rules[] = {own->equal_checksums, own->min_speed, own->min_tflops,
                            own->max_temperature};
    return own->enabled ? (int64_t)(XXH3_64bits(rules, sizeof rules) >> 1) : -1;
}

/* Records the offsets of an item's datasets in the previous file. Returns FP4_ERR_INPUT if one is
 * missing, or has another type or shape. */
static fp4_status find_datasets(fp4_result_file *file, fp4_previous_result *previous, int64_t index,
                                fp4_error *err)
{
    const bool done = fp4_row_is(&file->rows[index], FP4_DONE);
    fp4_item own = file->plan->items[index], *item = &own;
    fp4_layer_plan layer = *own.layer;
    /* A finished item keeps the tables of the ranks that ran it. */
    if (done && layer.ranks) layer.ranks = (int)fp4_max(file->rows[index].ranks, 1);
    own.layer = &layer;
    int count;
    fp4_dataset *datasets = fp4_item_datasets(item, &count);
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < count; i++) {
        char *path = fp4_dataset_path(item, &datasets[i]);
        const fp4_dataset_info info = fp4_reader_find(&previous->results.reader, path);
        if (!fp4_dataset_matches(&info, datasets[i].element, &datasets[i].dims))
            status = fp4_fail(err, FP4_ERR_INPUT, "%s: dataset %s is gone, or was changed",
                              file->path, path);
        file->offsets[file->first_dataset[index] + i] = info.offset;
        previous->reachable &= done || (!status && info.offset >= 0);
        if (done) previous->kept_bytes += (double)fp4_dataset_bytes(&datasets[i]);
        free(path);
    }
    free(datasets);
    return status;
}

static int64_t crash_count_of(const fp4_previous_result *previous, const fp4_result_row *old)
{
    /* An item that was set aside gets one more try, but only after a run that left nothing pending.
     * Any sooner, and two items that crash their process would take turns for ever. */
    if (previous->ended)
        return fp4_min(fp4_max(old->interruptions, 0), FP4_CRASHES_TO_SET_ASIDE - 1);
    /* Slurm requeues a job that it has preempted or whose node has failed. Neither is the fault of
     * the items that were running, so that interruption is not counted. */
    const char *restarts = getenv("SLURM_RESTART_COUNT");
    const bool excused = restarts && strtol(restarts, NULL, 10) > 0 && fp4_row_is(old, FP4_PENDING);
    return fp4_max(old->interruptions - excused, 0);
}

static fp4_standing standing_now(const fp4_previous_result *previous, const fp4_result_row *old)
{
    return fp4_standing_by(fp4_manifest_entry_of(&previous->manifest, old), old);
}

/* An item that has moved among the kernels of its layer would need other datasets. */
static fp4_standing standing_for(const fp4_previous_result *previous, const fp4_result_row *row,
                                 const fp4_result_row *old)
{
    if (fp4_max(old->variant, 0) != row->variant) return FP4_OTHER_SETTINGS;
    if (!fp4_row_is(old, FP4_DONE))
        return strcmp(old->fingerprint, row->fingerprint) ? FP4_OTHER_FINGERPRINT : FP4_CURRENT;
    return standing_now(previous, old);
}

/* Carries an item's previous row over. Returns false if the row is stale or its data is damaged. */
static bool reuse_row(fp4_result_file *file, fp4_previous_result *previous, int64_t index,
                      bool verify, fp4_tally *discarded)
{
    fp4_result_row *row = &file->rows[index];
    const fp4_result_row *old = &previous->results.rows[previous->matches[index]];
    const bool done = fp4_row_is(old, FP4_DONE);
    const fp4_standing standing = standing_for(previous, row, old);
    if (standing != FP4_CURRENT) {
        if (done) fp4_tally_add(discarded, standing, old);
        return false;
    }
    if (done) *row = *old;
    row->attempts = old->attempts;
    row->interruptions = crash_count_of(previous, old);

    fp4_error err;
    double bytes = 0;
    fp4_status status = find_datasets(file, previous, index, &err);
    if (!status && verify) status = fp4_verify_row(&previous->results.reader, old, &bytes, &err);
    if (!status || !done) return true;
    fp4_say("warning: %s; its item runs again", err.text);
    fp4_item_row(&file->plan->items[index], row);
    return false;
}

static fp4_status check_replicas(const fp4_result_file *file, const fp4_previous_result *previous,
                                 int ranks, fp4_error *err)
{
    const fp4_results *results = &previous->results;
    int64_t replicas = 0;
    bool keeps = false;
    if (!file->plan->job.replicated) return FP4_OK;
    for (int64_t i = 0; i < results->count; i++)
        replicas = fp4_max(replicas, results->rows[i].replica + 1);
    for (int64_t i = 0; i < file->plan->item_count; i++) {
        const fp4_result_row *old =
            previous->matches[i] < 0 ? NULL : &results->rows[previous->matches[i]];
        keeps |= old && fp4_row_is(old, FP4_DONE) && standing_now(previous, old) == FP4_CURRENT;
    }
    if (!keeps || replicas == ranks) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: it has %s, and this run has %s; start the same number, "
                    "choose another output, or pass --fresh to start over",
                    file->path, fp4_format_count(replicas, "replica").text,
                    fp4_format_count(ranks, "rank").text);
}

static fp4_status check_unnamed(const fp4_result_file *file, fp4_previous_result *previous,
                                fp4_error *err)
{
    const fp4_results *results = &previous->results;
    const fp4_result_row *example = NULL;
    int64_t lost = 0;
    for (int64_t i = 0; i < results->count; i++) {
        if (previous->fates[i] != FP4_FATE_UNNAMED) continue;
        previous->same_items = false;
        if (fp4_row_is(&results->rows[i], FP4_DONE) && lost++ == 0) example = &results->rows[i];
    }
    if (!example) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: this run would discard %s that it does not name, such as %s %s%s%s; run "
                    "them too, choose another output, or pass --fresh to start over",
                    file->path, fp4_format_count(lost, "finished item").text, example->layer,
                    example->recipe, example->requested_kernel[0] ? " on " : "",
                    example->requested_kernel);
}

static void match_rows(const fp4_result_file *file, fp4_previous_result *previous)
{
    previous->matches = fp4_calloc(file->plan->item_count, sizeof *previous->matches);
    previous->ended = true;
    for (int64_t i = 0; i < file->plan->item_count; i++) {
        const fp4_result_row *old = fp4_find_row(&previous->index, &file->rows[i]);
        previous->matches[i] = old ? old - previous->results.rows : -1;
        if (old) previous->fates[previous->matches[i]] = FP4_FATE_MATCHED;
        previous->ended &= old && !fp4_row_is(old, FP4_PENDING);
    }
}

static void count_dropped(fp4_previous_result *previous, fp4_tally *discarded)
{
    for (int64_t i = 0; i < previous->results.count; i++) {
        const fp4_result_row *old = &previous->results.rows[i];
        if (previous->fates[i] != FP4_FATE_DROPPED) continue;
        previous->same_items = false;
        if (fp4_row_is(old, FP4_DONE)) fp4_tally_add(discarded, standing_now(previous, old), old);
    }
}

fp4_status fp4_reuse_rows(fp4_result_file *file, fp4_previous_result *previous, int ranks,
                          bool verify, fp4_error *err)
{
    const fp4_results *results = &previous->results;
    const fp4_job *job = &file->plan->job;
    if (!results->rows) return FP4_OK;
    match_rows(file, previous);
    previous->reachable = true;
    previous->same_rules = fp4_reader_attribute(&results->reader, FP4_RULES_ATTRIBUTE) ==
                           fp4_rules_checksum(&job->accept);
    previous->same_items = previous->same_rules && fp4_is_same_shard(job, results);
    fp4_status status = check_replicas(file, previous, ranks, err);
    if (!status) status = check_unnamed(file, previous, err);
    if (status) return status;

    fp4_tally discarded = {0};
    for (int64_t i = 0; i < file->plan->item_count; i++)
        previous->same_items &=
            previous->matches[i] >= 0 && reuse_row(file, previous, i, verify, &discarded);
    count_dropped(previous, &discarded);
    fp4_say_tally(file->path, "discarding", &discarded);
    /* The rows that remain of this run's items, and those that it will make, are current. */
    for (int64_t i = 0; !previous->same_items && i < file->plan->item_count; i++) {
        fp4_manifest_entry *entry = fp4_manifest_entry_of(&previous->manifest, &file->rows[i]);
        if (entry->row_version != entry->version) entry->input_sample = 0;
        entry->row_version = entry->version;
    }
    return FP4_OK;
}
