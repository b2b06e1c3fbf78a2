/* Goes on in the previous file, where that has just the datasets that this run needs. */
#include <unistd.h>

#include "runner/record/previous.h"

/* The dataset /ranks cannot change its length in place. If the number of ranks has changed, the
 * file is rebuilt, as long as that copies no more than this many bytes. */
static const double CHEAP_TO_COPY = 1 << 30;

/* Whether the manifests agree up to that offset of their entries. */
static bool manifests_agree(const fp4_previous_result *previous, size_t end)
{
    const fp4_manifest *old = &previous->results.manifest, *new = &previous->manifest;
    bool same = old->count == new->count;
    for (int64_t i = 0; same && i < new->count; i++)
        same = memcmp(&old->entries[i], &new->entries[i], end) == 0;
    return same;
}

/* A shard always records that it has run, since `merge` takes the latest shard's word for what is
 * current. A whole result of release 0.1.0 is not copied just to give it a manifest. */
bool fp4_is_up_to_date(const fp4_result_file *file, const fp4_previous_result *previous)
{
    const fp4_job *job = &file->plan->job;
    if (!previous->same_items || file->todo_count > 0 || job->shards) return false;
    for (int64_t i = 0; i < file->plan->item_count; i++)
        if (strcmp(file->rows[i].verdict, FP4_PENDING) == 0) return false;
    if (previous->results.manifest.entries)
        return manifests_agree(previous, offsetof(fp4_manifest_entry, time_ns));
    return job->layer_count == job->all_count &&
           !fp4_check_whole(&previous->results, &(fp4_error){0});
}

/* -1 unless the table can be written with plain writes. */
static int64_t offset_of(const fp4_previous_result *previous, const char *name, fp4_element element)
{
    const fp4_dataset_info info = fp4_reader_find(&previous->results.reader, name);
    return info.element == element ? info.offset : -1;
}

bool fp4_can_resume_in_place(fp4_result_file *file, fp4_previous_result *previous, int ranks)
{
    /* Other settings, even of a layer that is left out, need another /job. */
    if (!previous->same_items || !previous->reachable ||
        !manifests_agree(previous, offsetof(fp4_manifest_entry, version)))
        return false;
    const fp4_dataset_info room = fp4_reader_find(&previous->results.reader, "ranks");
    previous->rank_rows = fp4_dims_count(&room.dims);
    previous->manifest_offset = offset_of(previous, "manifest", FP4_ELEMENT_MANIFEST_ENTRY);
    file->rows_offset = offset_of(previous, "results", FP4_ELEMENT_RESULT_ROW);
    file->ranks_offset = offset_of(previous, "ranks", FP4_ELEMENT_RANK_ROW);
    return previous->manifest_offset > 0 && file->rows_offset >= 0 && file->ranks_offset > 0 &&
           (previous->rank_rows == ranks || file->todo_count == 0 ||
            previous->kept_bytes > CHEAP_TO_COPY) &&
           access(file->path, W_OK) == 0 && !fp4_is_in_use(file->path);
}

static fp4_status reopen_rows(fp4_result_file *file, const fp4_previous_result *previous,
                              fp4_error *err)
{
    fp4_status status = FP4_OK;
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
    return status;
}

fp4_status fp4_resume_in_place(fp4_result_file *file, const fp4_previous_result *previous,
                               const fp4_rank_context *rank_ctx, fp4_error *err)
{
    const fp4_manifest *manifest = &previous->manifest;
    fp4_status status = fp4_reserve(file->fd, file->path, err);
    if (!status)
        status = fp4_write_at(file->fd, file->path, manifest->entries,
                              manifest->count * (int64_t)sizeof *manifest->entries,
                              previous->manifest_offset, err);
    if (!status) status = reopen_rows(file, previous, err);
    for (int64_t rank = 0; !status && file->todo_count > 0 && rank < previous->rank_rows; rank++) {
        fp4_rank_row row;
        fp4_table_clear(&fp4_ranks_table, &row);
        if (rank < rank_ctx->world.size) row = rank_ctx->ranks[rank];
        status = fp4_write_at(file->fd, file->path, &row, sizeof row,
                              file->ranks_offset + rank * (int64_t)sizeof row, err);
    }
    return status ? status : fp4_sync(file->fd, file->path, err);
}
