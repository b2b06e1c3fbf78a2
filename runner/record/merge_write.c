#include <stdlib.h>

#include "io/file.h"
#include "io/result/builder.h"
#include "quant/alloc.h"
#include "runner/record/merger.h"
#include "runner/say.h"

static void add_ranks(const fp4_merger *self, fp4_file_builder *builder)
{
    fp4_rank_row *ranks = NULL;
    fp4_dims count = {1};
    for (const fp4_merge_part *part = self->parts; part < self->parts + self->part_count; part++)
        fp4_results_append_ranks(&part->results, &ranks, &count.size[0]);
    fp4_builder_add(builder, "ranks", FP4_ELEMENT_RANK_ROW, &count, ranks);
    free(ranks);
}

/* Flags the shards of a set of that many which the parts have. Returns whether they have all. */
static bool find_shards(const fp4_merger *self, int64_t shards, bool *covered)
{
    memset(covered, false, shards);
    for (int i = 0; i < self->part_count; i++)
        fp4_note_shards(&self->parts[i].results, shards, covered);
    return !memchr(covered, false, shards);
}

/* A wildcard may also match an earlier set, of another number of shards. A complete set counts
 * first, and otherwise the latest. */
static void add_shards(const fp4_merger *self, fp4_file_builder *builder)
{
    bool *covered = fp4_calloc(FP4_MAX_ITEMS, sizeof *covered), complete = false;
    const fp4_merge_part *best = NULL;
    for (const fp4_merge_part *part = self->parts;
         !complete && part < self->parts + self->part_count; part++) {
        if (part->shards == 0) continue;
        if (!best || part->shards != best->shards)
            complete = find_shards(self, part->shards, covered);
        if (!best || complete || part->time_ns > best->time_ns) best = part;
    }
    if (best) {
        find_shards(self, best->shards, covered);
        fp4_builder_add(builder, "shards", FP4_ELEMENT_BYTE, &(fp4_dims){1, {best->shards}},
                        covered);
    }
    free(covered);
}

/* A row's folder becomes the merged file's, unless its own file had been moved. */
static void describe_rows(const fp4_merger *self, const fp4_merge_part *part,
                          fp4_manifest_entry *entries)
{
    const fp4_manifest *latest = &self->latest->results.manifest;
    const int64_t from = fp4_folder_inode(part->results.reader.path),
                  to = fp4_folder_inode(self->path);
    for (const fp4_candidate *one = self->candidates; one < self->candidates + self->count; one++) {
        if (one->part != part || !fp4_row_is(one->row, FP4_DONE)) continue;
        const fp4_manifest_entry *found = fp4_manifest_entry_of(latest, one->row);
        fp4_manifest_entry *entry = found ? &entries[found - latest->entries] : NULL;
        if (!entry || entry->row_version != entry->version) continue; /* a replica is stale */
        *entry = fp4_merged_entry(found, one);
        if (one->standing == FP4_CURRENT) entry->row_version = entry->version;
        entry->folder = !one->own || one->own->folder == from ? to : one->own->folder;
    }
}

static void add_manifest(const fp4_merger *self, fp4_file_builder *builder)
{
    const fp4_manifest *latest = &self->latest->results.manifest;
    fp4_manifest_entry *entries = fp4_calloc(latest->count, sizeof *entries);
    for (int64_t i = 0; i < latest->count; i++) {
        entries[i] = latest->entries[i];
        entries[i].row_version = entries[i].version;
    }
    for (int p = 0; p < self->part_count; p++) describe_rows(self, &self->parts[p], entries);
    for (fp4_manifest_entry *entry = entries; entry < entries + latest->count; entry++)
        for (int p = 0; !entry->requested && p < self->part_count; p++) {
            const fp4_manifest_entry *other =
                fp4_manifest_find(&self->parts[p].results.manifest, entry->item);
            entry->requested = other && other->requested;
        }
    fp4_builder_add(builder, "manifest", FP4_ELEMENT_MANIFEST_ENTRY,
                    &(fp4_dims){1, {latest->count}}, entries);
    free(entries);
}

/* Verdicts by other rules than the latest part's are pending again, as they would be in a run. */
static void reopen_verdicts(const fp4_merger *self, fp4_file_builder *builder)
{
    const int64_t rules = fp4_reader_attribute(&self->latest->results.reader, FP4_RULES_ATTRIBUTE);
    if (rules < 0) return;
    fp4_builder_set_integer(builder, "/", FP4_RULES_ATTRIBUTE, rules);
    for (const fp4_merge_part *part = self->parts; part < self->parts + self->part_count; part++) {
        if (fp4_reader_attribute(&part->results.reader, FP4_RULES_ATTRIBUTE) == rules) continue;
        int64_t reopened = 0;
        for (const fp4_candidate *one = self->candidates; one < self->candidates + self->count;
             one++) {
            if (one->part != part) continue;
            fp4_row_reopen_verdict(one->row, true);
            reopened++;
        }
        if (reopened > 0)
            fp4_say("warning: %s has %s judged by other `accept` rules; running the job on %s "
                    "judges anew",
                    part->results.reader.path, fp4_format_count(reopened, "row").text, self->path);
    }
}

fp4_status fp4_merge_write(const fp4_merger *merger, const char *command, fp4_error *err)
{
    fp4_file_builder *builder = fp4_builder_open_result(merger->path);
    fp4_builder_copy(builder, &merger->latest->results.reader, "job");
    fp4_builder_add_text(builder, "command", command);
    add_ranks(merger, builder);
    add_shards(merger, builder);
    if (merger->latest->results.manifest.entries) add_manifest(merger, builder);
    reopen_verdicts(merger, builder);
    fp4_result_row *rows = fp4_calloc(merger->count, sizeof *rows);
    for (int64_t i = 0; i < merger->count; i++) {
        const fp4_candidate *one = &merger->candidates[i];
        rows[i] = *one->row;
        fp4_row_set_checksum(&rows[i]);
        if (!one->damaged) fp4_builder_copy_item(builder, &one->part->results.reader, &rows[i]);
    }
    fp4_builder_add(builder, "results", FP4_ELEMENT_RESULT_ROW, &(fp4_dims){1, {merger->count}},
                    rows);
    free(rows);
    return fp4_builder_publish(builder, FP4_OK, err);
}
