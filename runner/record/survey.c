/* Makes a run's manifest, and finds out for which of its entries the earlier rows still hold.
 *
 * It reads no more than it must. If a layer's files have the same inodes and times as when its rows
 * were last found to hold, it reads nothing. If the result has moved to another folder along with
 * them, and their sizes and modification times are kept, a sample is enough. In any other case, and
 * always under --verify, it reads all the data. */
#include "runner/plan/contents.h"
#include "runner/plan/item.h"
#include "runner/plan/planner.h"
#include "runner/record/previous.h"

typedef struct {
    const fp4_job *job;
    fp4_previous_result *previous;
    int64_t folder, time_ns;
    bool verify, lacked_shards, same_shard, said;
    int threads;
    int64_t unverified; /* rows that --verify cannot compare */
    fp4_status status;  /* FP4_STOPPED ends the survey */

    /* The layer in hand, which is NULL if it cannot be planned, and its hashes once read. */
    const fp4_layer_plan *layer;
    uint64_t sample, checksum;
} survey;

/* Gives 0, which no row has, if the data cannot be read. Its items then run again, and say why. */
static int64_t sample_now(survey *self)
{
    fp4_error err;
    if (!self->sample && fp4_sample_inputs(self->layer, &self->sample, &err)) self->sample = 0;
    return (int64_t)self->sample;
}

static int64_t checksum_now(survey *self)
{
    fp4_error err;
    if (self->checksum) return (int64_t)self->checksum;
    if (!self->verify && !self->said)
        fp4_say("the input files of finished items were changed, copied or touched; reading them, "
                "to keep the items whose data is the same");
    self->said = true;
    const fp4_status status =
        fp4_checksum_inputs(self->layer, self->threads, &self->checksum, &err);
    if (status == FP4_STOPPED) self->status = status;
    if (status) self->checksum = 0;
    return (int64_t)self->checksum;
}

/* Whether a finished row is what `item` would give now. `old` is its entry from the earlier run. */
static bool still_holds(survey *self, fp4_item item, const fp4_manifest_entry *entry,
                        const fp4_manifest_entry *old, const fp4_result_row *row)
{
    const bool same_files = old->row_version == entry->version;
    if (same_files && !self->verify) return true;
    item.kernel = row->requested_kernel[0] ? row->requested_kernel : NULL;
    const bool same_fingerprint =
        fp4_hash_parse(row->fingerprint) == (int64_t)fp4_fingerprint(&item);
    if (row->settings_checksum[0]
            ? fp4_hash_parse(row->settings_checksum) != entry->settings_checksum
            : !same_fingerprint)
        return false;
    if (!fp4_layer_reads_files(self->layer)) return true;

    const int64_t sample =
        row->input_sample[0] ? fp4_hash_parse(row->input_sample) : old->input_sample;
    if (sample && sample != sample_now(self)) return false;
    if (!row->input_checksum[0]) {
        self->unverified += self->verify && same_fingerprint;
        return same_fingerprint;
    }
    const bool moved =
        old->folder && old->folder != self->folder && old->row_version == old->version;
    if (moved && same_fingerprint && !self->verify) return true;
    return fp4_hash_parse(row->input_checksum) == checksum_now(self);
}

static void judge_rows(survey *self, const fp4_item *item, fp4_row_index rows,
                       const fp4_manifest_entry *old, fp4_manifest_entry *entry)
{
    bool finished = false, holds = true, unsampled = false;
    for (int64_t i = 0; i < rows.count; i++) {
        const fp4_result_row *row = rows.sorted[i];
        if (!fp4_row_is(row, FP4_DONE) || strcmp(row->recipe, item->recipe->name) != 0) continue;
        finished = true;
        unsampled |= !row->input_sample[0];
        holds = holds && still_holds(self, *item, entry, old, row);
    }
    entry->row_version = entry->version;
    if (!holds)
        entry->row_version =
            old->row_version == entry->version ? ~entry->version : old->row_version;

    /* The entry has the sample where no row here has it: for rows of release 0.1.0, and so that
     * `merge` can judge the rows of other shards. */
    const bool elsewhere = !finished && self->job->shards > 0;
    if (!unsampled && !elsewhere) return;
    const bool known = old->input_sample && (unsampled || old->version == entry->version);
    if (known || holds) entry->input_sample = known ? old->input_sample : sample_now(self);
}

static fp4_manifest_entry make_entry(survey *self, const fp4_settings *settings, int recipe,
                                     fp4_row_index rows, bool omitted)
{
    const fp4_item item = {self->layer,
                           &(self->layer ? self->layer->settings : settings)->recipes[recipe]};
    const int64_t key = fp4_manifest_key(settings->name, item.recipe->name);
    const fp4_manifest_entry *found = fp4_manifest_find(&self->previous->results.manifest, key);
    const fp4_manifest_entry old = found ? *found : (fp4_manifest_entry){key};
    fp4_manifest_entry entry = old;
    if (self->layer) {
        const uint64_t checksum = fp4_settings_checksum(&item);
        entry = (fp4_manifest_entry){
            .item = key,
            .settings_checksum = (int64_t)checksum,
            .version = (int64_t)(checksum ^ fp4_layer_stamp(self->layer)),
            .fingerprint = (int64_t)fp4_fingerprint(&item),
            .overridden = omitted && self->job->only.count > 0 && self->job->overridden,
            .folder = self->folder,
        };
        judge_rows(self, &item, rows, &old, &entry);
    }
    entry.requested =
        old.requested || self->lacked_shards || fp4_job_requests(self->job, settings->name);
    entry.time_ns = self->time_ns;
    return entry;
}

/* Decides what becomes of the rows of a layer that this run leaves out. */
static void leave_rows(survey *self, int position, fp4_row_index rows,
                       const fp4_manifest_entry *entries, int count)
{
    const fp4_job *job = self->job;
    const bool moved_away = job->shards && self->same_shard && position % job->shards != job->shard;
    for (int64_t i = 0; i < rows.count; i++) {
        const fp4_result_row *row = rows.sorted[i];
        const int64_t key = fp4_manifest_key(row->layer, row->recipe);
        bool current = false;
        for (const fp4_manifest_entry *entry = entries; entry < entries + count; entry++)
            current |= entry->item == key && fp4_standing_by(entry, row) == FP4_CURRENT;
        self->previous->fates[row - self->previous->results.rows] =
            moved_away && !(current && fp4_row_is(row, FP4_DONE)) ? FP4_FATE_DROPPED
                                                                  : FP4_FATE_CARRIED;
    }
}

static void survey_layer(survey *self, int position, const fp4_layer_plan *layer, bool omitted)
{
    const fp4_settings *settings = &self->job->all_layers[position];
    const fp4_row_index rows = fp4_rows_of_layer(&self->previous->index, settings->name);
    fp4_manifest *manifest = &self->previous->manifest;
    self->layer = layer;
    self->sample = self->checksum = 0;
    for (int recipe = 0; recipe < settings->recipe_count; recipe++)
        *fp4_manifest_add(manifest) = make_entry(self, settings, recipe, rows, omitted);
    if (omitted)
        leave_rows(self, position, rows,
                   manifest->entries + manifest->count - settings->recipe_count,
                   settings->recipe_count);
    self->layer = NULL;
}

/* The layer's plan is freed at once, since a shard is to need memory for its own layers only. An
 * error in it is no reason to stop a run that leaves it out. */
static void survey_omitted_layer(survey *self, fp4_job_plan *plan, int position)
{
    const fp4_arena kept = plan->job.arena;
    plan->job.arena = (fp4_arena){0};
    fp4_layer_plan layer;
    const bool planned = fp4_plan_layer(plan, &plan->job.all_layers[position], &layer);
    survey_layer(self, position, planned ? &layer : NULL, true);
    fp4_arena_free(&plan->job.arena);
    plan->job.arena = kept;
}

fp4_status fp4_survey_job(fp4_job_plan *plan, const char *path, fp4_previous_result *previous,
                          bool verify, int threads, fp4_error *err)
{
    const fp4_results *results = &previous->results;
    survey self = {&plan->job,          previous, fp4_folder_inode(path),
                   fp4_wall_clock_ns(), verify,   .threads = threads};
    if (results->rows) {
        self.same_shard = fp4_is_same_shard(&plan->job, results);
        self.lacked_shards = !results->manifest.entries && fp4_check_whole(results, err);
    }
    previous->index = fp4_index_rows(results->rows, results->count);
    previous->fates = fp4_calloc(results->count, sizeof *previous->fates);
    const fp4_layer_plan *own = plan->layers, *end = own + plan->layer_count;
    for (int i = 0; !self.status && i < plan->job.all_count; i++) {
        if (own < end && own->settings->name == plan->job.all_layers[i].name)
            survey_layer(&self, i, own++, false);
        else
            survey_omitted_layer(&self, plan, i);
    }
    fp4_manifest_index(&previous->manifest);
    if (self.unverified > 0)
        fp4_say("warning: an older fp4run made %s with no checksum of the inputs, so --verify "
                "cannot compare those; --fresh redoes all",
                fp4_format_count(self.unverified, "item").text);
    if (!self.status) return FP4_OK;
    return fp4_fail(err, FP4_STOPPED, "stopped on a signal; %s is as it was", path);
}
