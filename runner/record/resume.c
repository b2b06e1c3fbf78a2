#include "runner/record/resume.h"

#include <unistd.h>
#include <xxhash.h>

#include "io/result/results.h"
#include "runner/job/job.h"
#include "runner/plan/item.h"

/* The dataset /ranks cannot change its length in place. If the number of ranks has changed, the
 * file is rebuilt, as long as that copies no more than this many bytes. */
static const double CHEAP_TO_COPY = 1 << 30;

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
    const fp4_item *item = &file->plan->items[index];
    const bool done = fp4_row_is(&file->rows[index], FP4_DONE);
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

/* Carries an item's previous row over. Returns false if the row is stale or its data is damaged. */
static bool reuse_row(fp4_result_file *file, fp4_previous_result *previous, int64_t index,
                      bool verify)
{
    fp4_result_row *row = &file->rows[index];
    const fp4_result_row *old = &previous->results.rows[previous->matches[index]];
    const bool done = fp4_row_is(old, FP4_DONE);
    if (strcmp(old->fingerprint, row->fingerprint) != 0 || fp4_max(old->variant, 0) != row->variant)
        return false;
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
    for (int64_t i = 0; i < results->count; i++)
        replicas = fp4_max(replicas, results->rows[i].replica + 1);
    for (int64_t i = 0; i < file->plan->item_count; i++) {
        const fp4_result_row *old =
            previous->matches[i] < 0 ? NULL : &results->rows[previous->matches[i]];
        keeps |= old && fp4_row_is(old, FP4_DONE) &&
                 !strcmp(old->fingerprint, file->rows[i].fingerprint);
    }
    if (!file->plan->job.replicated || !keeps || replicas == ranks) return FP4_OK;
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
    bool *named = fp4_calloc(results->count, sizeof *named);
    for (int64_t i = 0; i < file->plan->item_count; i++)
        if (previous->matches[i] >= 0) named[previous->matches[i]] = true;
    const fp4_result_row *example = NULL;
    int64_t lost = 0;
    for (int64_t i = 0; i < results->count; i++) {
        if (named[i] || fp4_job_omits(&file->plan->job, results->rows[i].layer)) continue;
        previous->same_items = false;
        if (fp4_row_is(&results->rows[i], FP4_DONE) && lost++ == 0) example = &results->rows[i];
    }
    free(named);
    if (!example) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: this run would discard %s that it does not name, such as %s %s%s%s; run "
                    "them too, choose another output, or pass --fresh to start over",
                    file->path, fp4_format_count(lost, "finished item").text, example->layer,
                    example->recipe, example->requested_kernel[0] ? " on " : "",
                    example->requested_kernel);
}

fp4_status fp4_reuse_rows(fp4_result_file *file, fp4_previous_result *previous, int ranks,
                          bool verify, fp4_error *err)
{
    const fp4_results *results = &previous->results;
    const int64_t items = file->plan->item_count;
    if (!results->rows) return FP4_OK;
    const fp4_row_index index = fp4_index_rows(results->rows, results->count);
    previous->matches = fp4_calloc(items, sizeof *previous->matches);
    previous->ended = true;
    for (int64_t i = 0; i < items; i++) {
        const fp4_result_row *old = fp4_find_row(&index, &file->rows[i]);
        previous->matches[i] = old ? old - results->rows : -1;
        previous->ended &= old && !fp4_row_is(old, FP4_PENDING);
    }
    free(index.sorted);
    previous->reachable = true;
    previous->same_items = previous->same_rules =
        fp4_reader_attribute(&results->reader, FP4_RULES_ATTRIBUTE) ==
        fp4_rules_checksum(&file->plan->job.accept);
    fp4_status status = check_replicas(file, previous, ranks, err);
    if (!status) status = check_unnamed(file, previous, err);
    for (int64_t i = 0; !status && i < items; i++)
        previous->same_items &= previous->matches[i] >= 0 && reuse_row(file, previous, i, verify);
    return status;
}

bool fp4_can_resume_in_place(fp4_result_file *file, fp4_previous_result *previous, int ranks)
{
    if (!previous->same_items || !previous->reachable) return false;
    const fp4_dataset_info rows = fp4_reader_find(&previous->results.reader, "results");
    const fp4_dataset_info room = fp4_reader_find(&previous->results.reader, "ranks");
    file->rows_offset = rows.offset;
    file->ranks_offset = room.offset;
    previous->rank_rows = fp4_dims_count(&room.dims);
    return rows.element == FP4_ELEMENT_RESULT_ROW && room.element == FP4_ELEMENT_RANK_ROW &&
           rows.offset > 0 && room.offset > 0 &&
           (previous->rank_rows == ranks || previous->kept_bytes > CHEAP_TO_COPY) &&
           access(file->path, W_OK) == 0 && !fp4_is_in_use(file->path);
}

fp4_status fp4_resume_in_place(fp4_result_file *file, const fp4_previous_result *previous,
                               const fp4_rank_context *rank_ctx, fp4_error *err)
{
    fp4_status status = fp4_reserve(file->fd, file->path, err);
    for (int64_t i = 0; !status && i < file->plan->item_count; i++) {
        fp4_result_row *row = &file->rows[i];
        const fp4_result_row *old =
            &previous->results.rows[file->row_indices[i] = previous->matches[i]];
        if (file->actions[i] == FP4_ACTION_KEEP) continue;
        fp4_row_set_checksum(row);
        if (strcmp(row->row_checksum, old->row_checksum) ||
            row->interruptions != old->interruptions)
            status = fp4_write_row(file, i, row, 0, sizeof *row, err);
    }
    for (int64_t rank = 0; !status && rank < previous->rank_rows; rank++) {
        fp4_rank_row row;
        fp4_table_clear(&fp4_ranks_table, &row);
        if (rank < rank_ctx->world.size) row = rank_ctx->ranks[rank];
        status = fp4_write_at(file->fd, file->path, &row, sizeof row,
                              file->ranks_offset + rank * (int64_t)sizeof row, err);
    }
    return status ? status : fp4_sync(file->fd, file->path, err);
}

void fp4_previous_result_free(fp4_previous_result *previous)
{
    fp4_results_free(&previous->results);
    free(previous->matches);
}
