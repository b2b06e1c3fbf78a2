/* Makes one result file of several. */
#include <inttypes.h>
#include <unistd.h>

#include "io/file.h"
#include "io/lock.h"
#include "io/result/builder.h"
#include "runner/commands/command.h"
#include "runner/report/report.h"

typedef struct {
    const fp4_result_row *row;
    const fp4_results *from;
    int64_t position; /* of its layer in the whole job */
    bool earlier;     /* it comes from the existing merged file */
} entry;

typedef struct {
    const char *path;
    fp4_results *parts; /* the files to merge; an existing merged file comes last */
    int part_count;
    entry *entries;
    int64_t count;
    int64_t shards; /* the N of the first file's --shard I/N; 0 if it is no shard */
    bool *covered;  /* for each shard, whether some file has it */
} merger;

/* Marks the shards that a file covers: its own if it is a shard, or those that its /shards dataset
 * lists if it was merged before. */
static void note_shards(merger *self, const fp4_result_reader *part)
{
    const fp4_result_reader *first = &self->parts->reader;
    const int64_t shards = fp4_reader_attribute(part, "shards"),
                  shard = fp4_reader_attribute(part, "shard");
    const int64_t job = fp4_reader_attribute(part, "job_checksum");
    if (part == first && shards > 0 && shards <= FP4_MAX_ITEMS)
        self->covered = fp4_calloc(self->shards = shards, sizeof *self->covered);
    if (self->shards == 0) return;
    if (job >= 0 && job != fp4_reader_attribute(first, "job_checksum"))
        fp4_say("warning: %s and %s ran with different settings; `fp4run run JOB -o %s` redoes "
                "what is stale",
                first->path, part->path, self->path);
    if (shards == self->shards && shard >= 0) self->covered[shard % shards] = true;
    const fp4_dataset_info info = fp4_reader_find(part, "shards");
    if (!fp4_dataset_matches(&info, FP4_ELEMENT_BYTE, &(fp4_dims){1, {self->shards}})) return;
    uint8_t *had = fp4_calloc(self->shards, 1);
    fp4_error err;
    if (!fp4_reader_read(part, "shards", 0, self->shards, had, &err))
        for (int64_t i = 0; i < self->shards; i++) self->covered[i] |= had[i] != 0;
    free(had);
}

static fp4_status add_part(merger *self, const char *path, fp4_error *err)
{
    const bool earlier = path == self->path;
    fp4_results *part = &self->parts[self->part_count++];
    const fp4_status status = fp4_results_load(path, false, part, err);
    if (status) return status;
    if (earlier && fp4_reader_attribute(&part->reader, "shard") >= 0)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: it is a shard; name the merged file first", path);
    note_shards(self, &part->reader);
    const int64_t shards = fp4_max(fp4_reader_attribute(&part->reader, "shards"), 1) % INT32_MAX;
    int64_t position = fp4_max(fp4_reader_attribute(&part->reader, "shard"), 0) % INT32_MAX;
    for (const fp4_result_row *row = part->rows; row < part->rows + part->count; row++) {
        if (row > part->rows && strcmp(row->layer, row[-1].layer) != 0) position += shards;
        self->entries = fp4_grow(self->entries, self->count, sizeof(entry));
        self->entries[self->count++] = (entry){row, part, position, earlier};
    }
    return FP4_OK;
}

static int in_given_order(const entry *x, const entry *y)
{
    if (x->from != y->from) return x->from < y->from ? -1 : 1;
    return (x->row > y->row) - (x->row < y->row);
}

static int by_name(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    int order = fp4_row_order(x->row, y->row);
    return order ? order : in_given_order(x, y);
}

static int in_job_order(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    if (x->position != y->position) return x->position < y->position ? -1 : 1;
    const int order = strcmp(x->row->layer, y->row->layer);
    return order ? order : in_given_order(x, y);
}

/* Whether two rows of one layer and recipe cannot be merged, because they come from different
 * settings or inputs, or because different kernels or replicas would need the same datasets. */
static bool clash(const fp4_result_row *a, const fp4_result_row *b)
{
    if (strcmp(a->layer, b->layer) != 0 || strcmp(a->recipe, b->recipe) != 0) return false;
    const bool same_variant = fp4_max(a->variant, 0) == fp4_max(b->variant, 0);
    if (fp4_row_order(a, b) != 0) return same_variant;
    return !same_variant || strcmp(a->fingerprint, b->fingerprint) != 0;
}

/* Keeps one row for each item, and prefers a finished one. If a shard's row has another fingerprint
 * than the existing merged file's, the shard's wins, as a new run's would. */
static fp4_status choose_rows(merger *self, fp4_error *err)
{
    if (self->count == 0) return FP4_OK;
    qsort(self->entries, self->count, sizeof(entry), by_name);
    int64_t kept = 1;
    for (const entry *next = self->entries + 1; next < self->entries + self->count; next++) {
        entry *last = &self->entries[kept - 1];
        const bool twin = fp4_row_order(last->row, next->row) == 0,
                   differs = clash(last->row, next->row);
        if (twin && !differs && fp4_row_is(next->row, FP4_DONE) && !fp4_row_is(last->row, FP4_DONE))
            *last = *next;
        if (differs && !(twin && next->earlier))
            return fp4_fail(err, FP4_ERR_INPUT,
                            "%s and %s have %s %s from different settings or inputs; run the stale "
                            "one again, or merge without it into a new file",
                            last->from->reader.path, next->from->reader.path, next->row->layer,
                            next->row->recipe);
        if (!twin) self->entries[kept++] = *next;
    }
    qsort(self->entries, self->count = kept, sizeof(entry), in_job_order);
    return FP4_OK;
}

static void add_ranks(const merger *self, fp4_file_builder *builder)
{
    fp4_rank_row *ranks = NULL;
    fp4_dims count = {1};
    for (const fp4_results *part = self->parts; part < self->parts + self->part_count; part++) {
        const fp4_dataset_info info = fp4_reader_find(&part->reader, "ranks");
        const int64_t more = fp4_min(fp4_dims_count(&info.dims), FP4_MAX_ITEMS);
        fp4_error err;
        if (info.element != FP4_ELEMENT_RANK_ROW || more == 0) continue;
        ranks = fp4_resize(ranks, (count.size[0] + more) * sizeof *ranks);
        if (!fp4_reader_read(&part->reader, "ranks", 0, more, ranks + count.size[0], &err))
            count.size[0] += more;
    }
    fp4_builder_add(builder, "ranks", FP4_ELEMENT_RANK_ROW, &count, ranks);
    free(ranks);
}

static fp4_status write_merged(const merger *self, const char *command, fp4_result_row *rows,
                               fp4_error *err)
{
    fp4_file_builder *builder = fp4_builder_open_result(self->path);
    fp4_builder_copy(builder, &self->parts->reader, "job");
    fp4_builder_add_text(builder, "command", command);
    add_ranks(self, builder);
    if (self->shards)
        fp4_builder_add(builder, "shards", FP4_ELEMENT_BYTE, &(fp4_dims){1, {self->shards}},
                        self->covered);
    for (int64_t i = 0; i < self->count; i++) {
        rows[i] = *self->entries[i].row;
        fp4_row_set_checksum(&rows[i]);
        fp4_builder_copy_item(builder, &self->entries[i].from->reader, &rows[i]);
    }
    fp4_builder_add(builder, "results", FP4_ELEMENT_RESULT_ROW, &(fp4_dims){1, {self->count}},
                    rows);
    return fp4_builder_publish(builder, FP4_OK, err);
}

/* Returns whether any shards were not given, and says so. */
static bool lacks_shards(const merger *self)
{
    const int64_t shards = self->shards;
    int64_t missing = 0, first = 0;
    for (int64_t i = 0; i < shards; i++)
        if (!self->covered[i] && missing++ == 0) first = i;
    if (missing)
        fp4_say("%s of %" PRId64 " not given, such as %" PRId64 "/%" PRId64
                "; merge again with all, "
                "or run the job on %s to do what it lacks",
                fp4_format_count(missing, "shard").text, shards, first, shards, self->path);
    return missing > 0;
}

static fp4_exit merge(merger *self, const fp4_texts *shards, const char *command)
{
    fp4_error err;
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < shards->count; i++)
        status = add_part(self, shards->items[i], &err);
    if (!status && access(self->path, F_OK) == 0) status = add_part(self, self->path, &err);
    if (!status) status = choose_rows(self, &err);
    fp4_result_row *rows = fp4_calloc(self->count, sizeof *rows);
    if (!status) status = write_merged(self, command, rows, &err);
    fp4_exit result =
        status ? fp4_print_if_error(status, &err) : fp4_exit_for_rows(rows, self->count);
    if (!status)
        fp4_say("wrote %s, with %s", self->path, fp4_format_count(self->count, "row").text);
    if (!status && result) fp4_say("not all are done and accepted; `fp4run report` shows which");
    if (!status && lacks_shards(self) && result != FP4_EXIT_FAULT) result = FP4_EXIT_STOPPED;
    free(rows);
    return result;
}

fp4_exit fp4_command_merge(const fp4_command_line *arguments)
{
    const bool named = arguments->job.output;
    const fp4_texts shards = {arguments->operands.items + !named,
                              arguments->operands.count - !named};
    char *path = fp4_follow_links(named ? arguments->job.output : arguments->operands.items[0]);
    merger self = {path, fp4_calloc(shards.count + 1, sizeof(fp4_results))};
    fp4_lock lock = {0};
    fp4_error err;
    fp4_status status = shards.count
                            ? fp4_check_can_create(path, &err)
                            : fp4_fail(&err, FP4_ERR_INPUT, "merge: it needs OUT SHARD...");
    if (!status) status = fp4_lock_take(&lock, path, &err);
    const fp4_exit result =
        status ? fp4_print_if_error(status, &err) : merge(&self, &shards, arguments->line);
    fp4_lock_release(&lock);
    for (int i = 0; i < self.part_count; i++) fp4_results_free(&self.parts[i]);
    free(self.parts);
    free(self.entries);
    free(self.covered);
    free(path);
    return result;
}
