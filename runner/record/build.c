/* Builds a new result file for a run, with copies of what it keeps. */
#include <xxhash.h>

#include "runner/plan/foresee.h"
#include "runner/plan/item.h"
#include "runner/record/previous.h"

/* Gives a quantized operand's group its attributes. An operand in FP8 has nothing else, and
 * `export` quantizes it again from its source. */
static void describe_operand(fp4_file_builder *builder, const fp4_item *item, fp4_role role, int t)
{
    const fp4_argument *argument = &item->layer->arguments[role];
    const fp4_recipe *recipe = role == FP4_INPUT ? item->recipe->inputs : item->recipe->weights;
    if (recipe->rule == FP4_RULE_NONE) return;
    const fp4_dims dims = fp4_argument_dims(argument, t);
    char *codes = fp4_dataset_path(item, &(fp4_dataset){FP4_DATASET_CODES, role, t});
    char *group = fp4_folder_of(codes);
    if (!fp4_recipe_is_fp4(recipe)) {
        fp4_builder_add_group(builder, group);
        fp4_builder_set_text(builder, group, "shape", fp4_dims_spell(&dims).text);
    }
    fp4_builder_set_integer(builder, group, "k", fp4_dims_columns(&dims));
    fp4_builder_set_text(builder, group, "source", argument->references[t]);
    if (argument->transposed) fp4_builder_set_integer(builder, group, "transposed", 1);
    if (argument->fused && item->layer->settings->gate_up_order == FP4_INTERLEAVED)
        fp4_builder_set_integer(builder, group, "interleaved", 1);
    const char *activation = role == FP4_GATE ? fp4_layer_activation(item->layer) : NULL;
    if (activation) fp4_builder_set_text(builder, group, "activation", activation);
    free(group);
    free(codes);
}

static void mark_static(fp4_file_builder *builder, const char *amax)
{
    char *group = fp4_folder_of(amax);
    fp4_builder_set_integer(builder, group, "static", 1);
    free(group);
}

static void reserve_item(fp4_result_file *file, fp4_file_builder *builder, int64_t index)
{
    const fp4_item *item = &file->plan->items[index];
    int64_t *offsets = file->offsets + file->first_dataset[index];
    int count;
    fp4_dataset *datasets = fp4_item_datasets(item, &count);
    for (int i = 0; i < count; i++) {
        char *path = fp4_dataset_path(item, &datasets[i]);
        offsets[i] = fp4_builder_add(builder, path, datasets[i].element, &datasets[i].dims, NULL);
        if (datasets[i].kind == FP4_DATASET_MIDDLE_AMAX && item->recipe->middle_amax)
            mark_static(builder, path);
        free(path);
    }
    free(datasets);
    for (fp4_role role = 0; (fp4_item_saves(item) & FP4_SAVE_QUANTIZED) && role <= FP4_DOWN; role++)
        for (int t = 0; t < item->layer->arguments[role].count; t++)
            describe_operand(builder, item, role, t);
}

static void add_items(fp4_result_file *file, const fp4_previous_result *previous,
                      fp4_file_builder *builder)
{
    for (int64_t i = 0; i < file->plan->item_count; i++) {
        fp4_result_row *row = &file->rows[i];
        if (file->actions[i] == FP4_ACTION_KEEP)
            fp4_builder_copy_item(builder, &previous->results.reader, row);
        else
            reserve_item(file, builder, i);
        fp4_row_reopen_verdict(row, file->plan->job.accept.enabled);
        fp4_row_set_checksum(row);
        file->row_indices[i] = i;
    }
}

static bool has_other_layers(const fp4_previous_result *previous)
{
    return memchr(previous->fates, FP4_FATE_CARRIED, previous->results.count);
}

/* Builds the table of rows when --only or --shard leaves out layers that the previous result has.
 * The previous rows that stay keep their order, and new items follow. The caller frees the
 * table. */
static fp4_result_row *add_other_layers(fp4_result_file *file, const fp4_previous_result *previous,
                                        fp4_file_builder *builder, int64_t *count)
{
    const fp4_results *results = &previous->results;
    const int64_t items = file->plan->item_count;
    fp4_result_row *table = fp4_calloc(items + results->count, sizeof *table);
    int64_t *row_indices = fp4_calloc(results->count, sizeof *row_indices);
    *count = 0;
    for (int64_t i = 0; i < results->count; i++) {
        const bool carried = previous->fates[i] == FP4_FATE_CARRIED;
        if (!carried && previous->fates[i] != FP4_FATE_MATCHED) continue;
        if (carried) fp4_builder_copy_item(builder, &results->reader, &results->rows[i]);
        table[*count] = results->rows[i];
        if (!previous->same_rules)
            fp4_row_reopen_verdict(&table[*count], file->plan->job.accept.enabled);
        fp4_row_set_checksum(&table[*count]);
        row_indices[i] = (*count)++;
    }
    for (int64_t i = 0; i < items; i++) {
        file->row_indices[i] =
            previous->matches[i] >= 0 ? row_indices[previous->matches[i]] : (*count)++;
        table[file->row_indices[i]] = file->rows[i];
    }
    free(row_indices);
    return table;
}

/* The checksum covers the settings after --set, and not the comments. */
static void label_shard(fp4_file_builder *builder, const fp4_job *job)
{
    char *text = NULL;
    size_t size;
    FILE *out = fp4_open_text(&text, &size);
    config_write(&job->config, out);
    fp4_close_text(out);
    fp4_builder_set_integer(builder, "/", "job_checksum", (int64_t)(XXH3_64bits(text, size) >> 1));
    fp4_builder_set_integer(builder, "/", "shard", job->shard);
    fp4_builder_set_integer(builder, "/", "shards", job->shards);
    free(text);
}

fp4_status fp4_build_result(fp4_result_file *file, const fp4_previous_result *previous,
                            const fp4_rank_context *rank_ctx, const char *command, fp4_error *err)
{
    const fp4_job *job = &file->plan->job;
    fp4_dims rows = {1, {file->plan->item_count}}, ranks = {1, {rank_ctx->world.size}};
    fp4_file_builder *builder = fp4_builder_open_result(file->path);
    if (job->shards) label_shard(builder, job);
    if (job->accept.enabled)
        fp4_builder_set_integer(builder, "/", FP4_RULES_ATTRIBUTE,
                                fp4_rules_checksum(&job->accept));
    fp4_builder_add_text(builder, "job", job->text);
    fp4_builder_add_text(builder, "command", command);
    file->ranks_offset =
        fp4_builder_add(builder, "ranks", FP4_ELEMENT_RANK_ROW, &ranks, rank_ctx->ranks);
    fp4_builder_add(builder, "manifest", FP4_ELEMENT_MANIFEST_ENTRY,
                    &(fp4_dims){1, {previous->manifest.count}}, previous->manifest.entries);
    add_items(file, previous, builder);
    fp4_result_row *table =
        has_other_layers(previous) ? add_other_layers(file, previous, builder, rows.size) : NULL;
    file->rows_offset = fp4_builder_add(builder, "results", FP4_ELEMENT_RESULT_ROW, &rows,
                                        table ? table : file->rows);
    free(table);
    return fp4_builder_publish(builder, FP4_OK, err);
}
