#include "runner/record/resume.h"

#include <xxhash.h>

#include "runner/job/job.h"
#include "runner/plan/item.h"
#include "runner/plan/plan.h"

/* The attributes go on the group that holds the codes at `path`. */
static void describe_operand(fp4_skeleton *skeleton, const fp4_layer *layer,
                             const fp4_dataset *codes, const char *path)
{
    const fp4_argument *argument = &layer->arguments[codes->argument];
    const fp4_dims dims = fp4_argument_dims(argument, codes->tensor);
    char *group = fp4_folder_of(path);
    fp4_skeleton_set_integer(skeleton, group, "k", fp4_dims_columns(&dims));
    fp4_skeleton_set_text(skeleton, group, "source", argument->references[codes->tensor]);
    free(group);
}

static void reserve_item(fp4_result_file *file, fp4_skeleton *skeleton, int64_t index)
{
    const fp4_item *item = &file->agenda->items[index];
    int64_t *offsets = file->offsets + file->first_dataset[index];
    int count;
    fp4_dataset *datasets = fp4_item_datasets(item, &count);
    for (int i = 0; i < count; i++) {
        char *path = fp4_dataset_path(item, &datasets[i]);
        offsets[i] = fp4_skeleton_add(skeleton, path, datasets[i].element, &datasets[i].dims, NULL);
        if (datasets[i].part == FP4_PART_CODES)
            describe_operand(skeleton, item->layer, &datasets[i], path);
        free(path);
    }
    free(datasets);
}

static void reopen_verdict(fp4_row *row, const fp4_job *job)
{
    FP4_SET_TEXT(row->verdict, job->accept.given ? FP4_PENDING : "");
    FP4_SET_TEXT(row->verdict_reason, "");
}

static void add_items(fp4_result_file *file, const fp4_earlier *earlier, fp4_skeleton *skeleton)
{
    for (int64_t i = 0; i < file->agenda->item_count; i++) {
        fp4_row *row = &file->rows[i];
        if (file->fates[i] == FP4_KEEP)
            fp4_skeleton_copy_item(skeleton, &earlier->results.archive, row);
        else
            reserve_item(file, skeleton, i);
        reopen_verdict(row, &file->agenda->job);
        fp4_row_seal(row);
        file->places[i] = i;
    }
}

static bool has_other_layers(const fp4_job *job, const fp4_results *results)
{
    for (int64_t i = 0; i < results->count; i++)
        if (fp4_job_omits(job, results->rows[i].layer)) return true;
    return false;
}

/* The earlier rows that stay keep their order, and new items follow. For free(). */
static fp4_row *add_other_layers(fp4_result_file *file, const fp4_earlier *earlier,
                                 fp4_skeleton *skeleton, int64_t *count)
{
    const fp4_results *results = &earlier->results;
    const int64_t items = file->agenda->item_count;
    fp4_row *table = fp4_calloc(items + results->count, sizeof *table);
    int64_t *places = fp4_calloc(results->count, sizeof *places);
    for (int64_t i = 0; i < items; i++)
        if (earlier->matches[i] >= 0) places[earlier->matches[i]] = 1;
    *count = 0;
    for (int64_t i = 0; i < results->count; i++) {
        if (!places[i] && !fp4_job_omits(&file->agenda->job, results->rows[i].layer)) continue;
        if (!places[i]) fp4_skeleton_copy_item(skeleton, &results->archive, &results->rows[i]);
        table[*count] = results->rows[i];
        if (!earlier->same_rules) reopen_verdict(&table[*count], &file->agenda->job);
        fp4_row_seal(&table[*count]);
        places[i] = (*count)++;
    }
    for (int64_t i = 0; i < items; i++) {
        file->places[i] = earlier->matches[i] >= 0 ? places[earlier->matches[i]] : (*count)++;
        table[file->places[i]] = file->rows[i];
    }
    free(places);
    return table;
}

/* Shards have no row in common, so only the checksum tells `merge` that they are of one job. It is
 * of the settings after --set, and not of comments. */
static void label_shard(fp4_skeleton *skeleton, const fp4_job *job)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out) fp4_no_memory();
    config_write(&job->config, out);
    fclose(out);
    fp4_skeleton_set_integer(skeleton, "/", "job_checksum",
                             (int64_t)(XXH3_64bits(text, size) >> 1));
    fp4_skeleton_set_integer(skeleton, "/", "shard", job->shard);
    fp4_skeleton_set_integer(skeleton, "/", "shards", job->shards);
    free(text);
}

fp4_status fp4_build_result(fp4_result_file *file, const fp4_earlier *earlier,
                            const fp4_station *station, const char *command, fp4_error *err)
{
    const fp4_job *job = &file->agenda->job;
    fp4_dims rows = {1, {file->agenda->item_count}}, ranks = {1, {station->world.size}};
    fp4_skeleton *skeleton = fp4_result_skeleton(file->path);
    if (job->shards) label_shard(skeleton, job);
    if (job->accept.given)
        fp4_skeleton_set_integer(skeleton, "/", FP4_RULES_LABEL, fp4_rules_label(&job->accept));
    fp4_skeleton_add_text(skeleton, "job", job->text);
    fp4_skeleton_add_text(skeleton, "command", command);
    file->ranks_offset =
        fp4_skeleton_add(skeleton, "ranks", FP4_ELEMENT_RANK_ROW, &ranks, station->ranks);
    add_items(file, earlier, skeleton);
    fp4_row *table = has_other_layers(job, &earlier->results)
                         ? add_other_layers(file, earlier, skeleton, rows.size)
                         : NULL;
    file->rows_offset = fp4_skeleton_add(skeleton, "results", FP4_ELEMENT_RESULT_ROW, &rows,
                                         table ? table : file->rows);
    free(table);
    return fp4_skeleton_publish(skeleton, err);
}
