#include "runner/run/result_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/results.h"
#include "runner/plan/item.h"
#include "runner/plan/layer.h"
#include "runner/run/resume.h"

static bool is_same_file(const char *path, const struct stat *other)
{
    struct stat about;
    return stat(path, &about) == 0 && about.st_dev == other->st_dev &&
           about.st_ino == other->st_ino;
}

/* Gives the rows of a result that is in the way, for free(); none if there is none. */
static fp4_status examine(const fp4_agenda *agenda, fp4_row **rows, int64_t *count, fp4_error *err)
{
    *rows = NULL;
    *count = 0;
    const fp4_job *job = &agenda->job;
    const char *path = job->output;
    struct stat about;
    if (!path)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: it names no result file; set `output`, or pass -o",
                        job->complaints.path);
    const fp4_status status = fp4_check_can_create(path, err);
    if (status || stat(path, &about) != 0 || (S_ISREG(about.st_mode) && about.st_size == 0))
        return status;
    for (int i = 0; i < job->input_count; i++)
        if (job->inputs[i].path && is_same_file(job->inputs[i].path, &about))
            return fp4_fail(err, FP4_ERR_INPUT,
                            "%s: it is the job's input `%s`; choose another output", path,
                            job->inputs[i].alias);

    if (fp4_results_read(path, rows, count, err))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: it exists, and is no result file that this fp4run can read; remove "
                        "it, or choose another output",
                        path);
    return FP4_OK;
}

fp4_status fp4_result_file_check(const fp4_agenda *agenda, fp4_error *err)
{
    fp4_row *rows;
    int64_t count;
    const fp4_status status = examine(agenda, &rows, &count, err);
    free(rows);
    return status;
}

static void count_datasets(fp4_result_file *file, const fp4_agenda *agenda)
{
    int64_t *first = file->first_dataset = fp4_calloc(agenda->item_count + 1, sizeof *first);
    for (const fp4_layer *layer = agenda->layers; layer < agenda->layers + agenda->layer_count;
         layer++) {
        for (int recipe = 0, count; recipe < layer->settings->recipe_count; recipe++, first++) {
            free(fp4_item_datasets(layer, recipe, &count));
            first[1] = first[0] + count;
        }
    }
    file->offsets = fp4_calloc(*first, sizeof *file->offsets);
}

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

static void add_item(fp4_result_file *file, fp4_skeleton *skeleton, const fp4_layer *layer,
                     int recipe)
{
    const int64_t item = layer->first_item + recipe;
    int64_t *offsets = file->offsets + file->first_dataset[item];
    int count;
    fp4_dataset *datasets = fp4_item_datasets(layer, recipe, &count);
    for (int i = 0; i < count; i++) {
        char *path = fp4_dataset_path(layer, recipe, &datasets[i]);
        offsets[i] = fp4_skeleton_add(skeleton, path, datasets[i].element, &datasets[i].dims, NULL);
        if (datasets[i].part == FP4_PART_CODES)
            describe_operand(skeleton, layer, &datasets[i], path);
        free(path);
    }
    free(datasets);
    fp4_row_seal(&file->rows[item]);
}

static fp4_status build(fp4_result_file *file, const fp4_agenda *agenda, const fp4_station *station,
                        const char *command, fp4_error *err)
{
    const fp4_dims items = {1, {agenda->item_count}}, ranks = {1, {station->world.size}};
    char *temporary = fp4_text("%s.fp4run-partial", file->path); /* the lock makes the name ours */
    fp4_skeleton *skeleton = fp4_skeleton_open(file->path, temporary);
    fp4_skeleton_set_integer(skeleton, "/", "format_version", FP4_FORMAT_VERSION);
    fp4_skeleton_add_text(skeleton, "job", agenda->job.text);
    fp4_skeleton_add_text(skeleton, "command", command);
    file->ranks_offset =
        fp4_skeleton_add(skeleton, "ranks", FP4_ELEMENT_RANK_ROW, &ranks, station->ranks);
    for (const fp4_layer *layer = agenda->layers; layer < agenda->layers + agenda->layer_count;
         layer++)
        for (int recipe = 0; recipe < layer->settings->recipe_count; recipe++)
            add_item(file, skeleton, layer, recipe);
    file->rows_offset =
        fp4_skeleton_add(skeleton, "results", FP4_ELEMENT_RESULT_ROW, &items, file->rows);
    fp4_status status = fp4_skeleton_close(skeleton, err);
    if (!status && file->wanted_count < agenda->item_count)
        status = fp4_resume_data(file, agenda, temporary, err);
    if (!status) status = fp4_publish(temporary, file->path, err);
    if (status) unlink(temporary);
    free(temporary);
    return status;
}

static void list_wanted(fp4_result_file *file, int64_t items)
{
    file->wanted_count = 0;
    for (int64_t i = 0; i < items; i++)
        file->wanted_count += file->wanted[i] = !fp4_row_is(&file->rows[i], FP4_DONE);
}

/* Takes the lock, and decides what is left to do. */
static fp4_status claim(fp4_result_file *file, const fp4_agenda *agenda, bool fresh, fp4_error *err)
{
    fp4_row *earlier = NULL;
    int64_t count = 0;
    fp4_status status = fp4_lock_take(&file->lock, file->path, err);
    if (file->lock.unsupported)
        fp4_say("warning: %s cannot be locked (%s); make sure that no other run writes it",
                file->path, strerror(file->lock.unsupported));
    if (!status) status = examine(agenda, &earlier, &count, err);
    file->rows = fp4_calloc(agenda->item_count, sizeof *file->rows);
    for (const fp4_layer *layer = agenda->layers; layer < agenda->layers + agenda->layer_count;
         layer++)
        for (int recipe = 0; recipe < layer->settings->recipe_count; recipe++)
            fp4_item_row(layer, recipe, &file->rows[layer->first_item + recipe]);
    if (!status && earlier && !fresh) status = fp4_resume_rows(file, agenda, earlier, count, err);
    free(earlier);
    list_wanted(file, agenda->item_count);
    /* Unfinished rows that the job no longer names would keep `report --status` from saying 0. */
    file->is_whole = file->wanted_count == 0 && count == agenda->item_count;
    return status;
}

/* A folder that is local to a node may hold another file of the same name. */
static fp4_status reopen(fp4_result_file *file, const fp4_station *station, fp4_error *err)
{
    const int rank = station->world.rank;
    fp4_rank_row stored;
    const int64_t offset = file->ranks_offset + rank * (int64_t)sizeof stored;
    file->fd = open(file->path, O_RDWR | O_CLOEXEC);
    const char *cause = file->fd < 0 ? strerror(errno) : "it is not the file that rank 0 made";
    if (file->fd >= 0 && !fp4_read_at(file->fd, file->path, &stored, sizeof stored, offset, err) &&
        stored.started_ns == station->ranks[rank].started_ns)
        return FP4_OK;
    return fp4_fail(err, FP4_ERR_DISK, "%s: %s; write to a file system that all ranks share",
                    file->path, cause);
}

fp4_status fp4_result_file_create(fp4_result_file *file, const fp4_agenda *agenda,
                                  const fp4_station *station, const char *command, bool fresh,
                                  fp4_error *err)
{
    const fp4_world *world = &station->world;
    *file = (fp4_result_file){.path = fp4_follow_links(agenda->job.output), .fd = -1};
    count_datasets(file, agenda);
    file->wanted = fp4_calloc(agenda->item_count, sizeof *file->wanted);
    fp4_status status = FP4_OK;
    if (world->rank == 0) {
        status = claim(file, agenda, fresh, err);
        if (!status && !file->is_whole) status = build(file, agenda, station, command, err);
        list_wanted(file, agenda->item_count);
    }
    status = fp4_world_agree(world, status, err);
    fp4_world_broadcast(world, 0, &file->wanted_count, sizeof file->wanted_count);
    if (status || file->wanted_count == 0) return status;
    fp4_world_broadcast(world, 0, file->wanted, agenda->item_count * sizeof *file->wanted);
    fp4_world_broadcast(world, 0, file->offsets,
                        file->first_dataset[agenda->item_count] * sizeof *file->offsets);
    fp4_world_broadcast(world, 0, &file->ranks_offset, sizeof file->ranks_offset);
    return fp4_world_agree(world, reopen(file, station, err), err);
}

void fp4_result_file_close(fp4_result_file *file)
{
    if (file->fd >= 0) close(file->fd);
    fp4_lock_release(&file->lock);
    free(file->path);
    free(file->first_dataset);
    free(file->offsets);
    free(file->wanted);
    free(file->rows);
}

int fp4_next_wanted(const fp4_result_file *file, const fp4_layer *layer, int recipe)
{
    for (; recipe < layer->settings->recipe_count; recipe++)
        if (file->wanted[layer->first_item + recipe]) return recipe;
    return -1;
}
