#include <stdlib.h>

#include "quant/alloc.h"
#include "runner/record/judge.h"
#include "runner/record/merger.h"

enum { VARIANT_BITS = 20 };
_Static_assert(FP4_MAX_ITEMS < 1 << VARIANT_BITS, "a position has room for any variant");

fp4_manifest_entry fp4_merged_entry(const fp4_manifest_entry *latest,
                                    const fp4_candidate *candidate)
{
    const fp4_manifest_entry own =
        candidate->own ? *candidate->own : (fp4_manifest_entry){latest->item};
    /* The latest run has no version for a layer that it could not plan. */
    fp4_manifest_entry entry = latest->version ? *latest : own;
    entry.row_version = own.row_version;
    entry.time_ns = latest->time_ns;
    if (!candidate->row->input_sample[0]) entry.input_sample = own.input_sample;
    return entry;
}

static void judge(const fp4_merger *self, fp4_candidate *candidate)
{
    const fp4_manifest *manifest = &self->latest->results.manifest;
    const fp4_manifest_entry *found = fp4_manifest_entry_of(manifest, candidate->row);
    if (!found) {
        candidate->standing = manifest->entries ? FP4_UNNAMED : FP4_CURRENT;
        candidate->position += manifest->count << VARIANT_BITS;
        return;
    }
    const fp4_manifest_entry entry = fp4_merged_entry(found, candidate);
    candidate->standing = fp4_standing_by(&entry, candidate->row);
    /* An entry vouches only for finished rows. A run that left a pending one out did not renew it.
     */
    if (!candidate->standing && !fp4_row_is(candidate->row, FP4_DONE) &&
        fp4_hash_parse(candidate->row->fingerprint) != entry.fingerprint)
        candidate->standing = FP4_OTHER_FINGERPRINT;
    candidate->position = ((found - manifest->entries) << VARIANT_BITS) +
                          fp4_max(candidate->row->variant, 0) % FP4_MAX_ITEMS;
}

/* An unfinished item that has left the job would keep the result incomplete for ever. Only in a
 * part that may be of another job is it still expected. */
static bool is_abandoned(const fp4_merger *self, const fp4_candidate *candidate)
{
    const fp4_merge_part *part = candidate->part;
    return candidate->standing == FP4_UNNAMED && !fp4_row_is(candidate->row, FP4_DONE) &&
           (part->is_output || (part->shards && part->shards != self->latest->shards));
}

/* Without a manifest, a row's position is that of its layer among those that the shards dealt out.
 */
static void add_candidates(fp4_merger *self, const fp4_merge_part *part)
{
    const fp4_results *results = &part->results;
    const int64_t shard = fp4_reader_attribute(&results->reader, "shard");
    int64_t position = fp4_max(shard, 0) % FP4_MAX_ITEMS;
    for (fp4_result_row *row = results->rows; row < results->rows + results->count; row++) {
        if (row > results->rows && strcmp(row->layer, row[-1].layer) != 0)
            position += shard < 0 ? 1 : fp4_max(part->shards, 1);
        fp4_candidate candidate = {row, part, fp4_manifest_entry_of(&results->manifest, row),
                                   .position = position};
        fp4_error err;
        candidate.damaged = fp4_verify_row(&results->reader, row, &(double){0}, &err);
        if (candidate.damaged) fp4_say("warning: %s; that item counts as pending", err.text);
        if (candidate.damaged) fp4_row_make_pending(row);
        judge(self, &candidate);
        if (is_abandoned(self, &candidate)) continue;
        self->candidates = fp4_grow(self->candidates, self->count, sizeof candidate);
        self->candidates[self->count++] = candidate;
    }
}

static int in_given_order(const fp4_candidate *x, const fp4_candidate *y)
{
    if (x->part != y->part) return x->part < y->part ? -1 : 1;
    return (x->row > y->row) - (x->row < y->row);
}

static int by_name(const void *a, const void *b)
{
    const fp4_candidate *x = a, *y = b;
    const int order = fp4_row_order(x->row, y->row);
    return order ? order : in_given_order(x, y);
}

static int in_job_order(const void *a, const void *b)
{
    const fp4_candidate *x = a, *y = b;
    if (x->position != y->position) return x->position < y->position ? -1 : 1;
    const int order = strcmp(x->row->layer, y->row->layer);
    return order ? order : in_given_order(x, y);
}

static bool claims_to_be_current(const fp4_candidate *candidate)
{
    return fp4_row_is(candidate->row, FP4_DONE) &&
           fp4_row_standing(&candidate->part->results, candidate->row) == FP4_CURRENT;
}

/* Whether two rows cannot be merged: different kernels or replicas would need the same datasets, or
 * two shards of one set each claim another version of an item. */
static bool clash(const fp4_candidate *a, const fp4_candidate *b)
{
    if (strcmp(a->row->layer, b->row->layer) || strcmp(a->row->recipe, b->row->recipe))
        return false;
    const bool same_variant = fp4_max(a->row->variant, 0) == fp4_max(b->row->variant, 0);
    if (fp4_row_order(a->row, b->row) != 0) return same_variant;
    if (!same_variant) return true;
    return fp4_rows_differ(a->row, b->row) && !b->part->is_output &&
           a->part->shards == b->part->shards && claims_to_be_current(a) && claims_to_be_current(b);
}

/* A current row wins even if it is pending, as it would in a new run. */
static bool beats(const fp4_candidate *a, const fp4_candidate *b)
{
    if (a->standing != b->standing && !(fp4_is_stale(a->standing) && fp4_is_stale(b->standing)))
        return a->standing < b->standing;
    /* A manifest may have confirmed a row whose files have other times by now. */
    const bool confirmed = a->standing == FP4_CURRENT && (a->own || b->own);
    const bool differ = fp4_rows_differ(a->row, b->row), done = fp4_row_is(a->row, FP4_DONE);
    if (done != fp4_row_is(b->row, FP4_DONE) && (confirmed || !differ)) return done;
    return differ && a->part->time_ns > b->part->time_ns;
}

/* Leaves the better of two rows of one item in *kept, and counts the other if work is lost by it.
 */
static void contest(fp4_candidate *kept, const fp4_candidate *rival, fp4_tally *replaced,
                    fp4_tally *passed_over)
{
    const bool wins = beats(rival, kept);
    const fp4_candidate loser = wins ? *kept : *rival;
    if (wins) *kept = *rival;
    if (!fp4_row_is(loser.row, FP4_DONE)) return;
    fp4_standing why = fp4_rows_differ(kept->row, loser.row);
    if (!why && !fp4_row_is(kept->row, FP4_DONE)) why = loser.standing;
    fp4_tally_add(loser.part->is_output ? replaced : passed_over, why, loser.row);
}

fp4_status fp4_merge_choose(fp4_merger *merger, fp4_error *err)
{
    for (int i = 0; i < merger->part_count; i++) add_candidates(merger, &merger->parts[i]);
    if (merger->count == 0) return FP4_OK;
    fp4_candidate *all = merger->candidates, *last = all;
    fp4_tally replaced = {0}, passed_over = {0};
    qsort(all, merger->count, sizeof *all, by_name);
    for (const fp4_candidate *next = all + 1; next < all + merger->count; next++) {
        if (clash(last, next))
            return fp4_fail(err, FP4_ERR_INPUT,
                            "%s and %s have %s %s from different settings or inputs; run the stale "
                            "one again, or merge without it into a new file",
                            last->part->results.reader.path, next->part->results.reader.path,
                            next->row->layer, next->row->recipe);
        if (fp4_row_order(last->row, next->row) == 0)
            contest(last, next, &replaced, &passed_over);
        else
            *++last = *next;
    }
    qsort(all, merger->count = last + 1 - all, sizeof *all, in_job_order);
    fp4_say_tally(merger->path, "replacing", &replaced);
    fp4_say_tally("warning: some shards are stale", "passing over", &passed_over);
    return FP4_OK;
}
