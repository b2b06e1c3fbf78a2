/* Opens the result file of a run: checks the path, decides what is left to do, and has the file
 * built or resumed. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "io/uncached.h"
#include "runner/plan/item.h"
#include "runner/record/join.h"
#include "runner/record/previous.h"

static bool is_same_file(const char *path, const struct stat *other)
{
    struct stat about;
    return stat(path, &about) == 0 && about.st_dev == other->st_dev &&
           about.st_ino == other->st_ino;
}

/* Checks the output path, and sets *found if a result is already there. */
static fp4_status examine(const fp4_job *job, bool *found, fp4_error *err)
{
    const char *path = job->output;
    struct stat about;
    *found = false;
    if (!path)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: it names no result file; set `output`, or pass -o",
                        job->diagnostics.path);
    fp4_refresh_name(path);
    const fp4_status status = fp4_check_can_create(path, err);
    if (status) return status;
    if (!fp4_stat_uncached(path, &about))
        return errno == ENOENT ? FP4_OK : fp4_disk_failure(path, "examine", err);
    if (S_ISREG(about.st_mode) && about.st_size == 0) return FP4_OK;
    for (int i = 0; i < job->input_count; i++)
        if (job->inputs[i].path && is_same_file(job->inputs[i].path, &about))
            return fp4_fail(err, FP4_ERR_INPUT,
                            "%s: it is the job's input `%s`; choose another output", path,
                            job->inputs[i].alias);
    fp4_error cause;
    *found = !fp4_results_check(path, &cause);
    if (*found) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: it exists, and is no result file that this fp4run can read (%s); remove "
                    "it, or choose another output",
                    path, cause.text);
}

fp4_status fp4_result_file_check(const fp4_job_plan *plan, fp4_error *err)
{
    return examine(&plan->job, &(bool){false}, err);
}

static void discard_all(const char *path, fp4_results *results)
{
    int64_t finished = 0;
    for (int64_t i = 0; i < results->count; i++)
        finished += fp4_row_is(&results->rows[i], FP4_DONE);
    if (finished > 0)
        fp4_say("%s: discarding %s, as --fresh asks", path,
                fp4_format_count(finished, "finished item").text);
    fp4_results_free(results);
}

/* Takes the lock, and loads the result that is already there, if any is to be kept. */
static fp4_status take_over(fp4_result_file *file, bool fresh, fp4_results *results, fp4_error *err)
{
    bool found = false;
    fp4_status status = fp4_take_result(&file->lock, file->path, err);
    if (!status) status = examine(&file->plan->job, &found, err);
    if (!status && found) status = fp4_results_load(file->path, false, results, err);
    if (!status && fresh) discard_all(file->path, results);
    return status;
}

static void count_datasets(fp4_result_file *file)
{
    const fp4_job_plan *plan = file->plan;
    int64_t *first = file->first_dataset = fp4_calloc(plan->item_count + 1, sizeof *first);
    for (int64_t i = 0; i < plan->item_count; i++) {
        int count;
        free(fp4_item_datasets(&plan->items[i], &count));
        first[i + 1] = first[i] + count;
    }
    file->offsets = fp4_calloc(first[plan->item_count], sizeof *file->offsets);
}

static void decide_actions(fp4_result_file *file)
{
    for (int64_t i = 0; i < file->plan->item_count; i++) {
        const int64_t crash_count = file->rows[i].interruptions;
        if (fp4_row_is(&file->rows[i], FP4_DONE)) continue;
        file->actions[i] = crash_count >= FP4_CRASHES_TO_SET_ASIDE   ? FP4_ACTION_SET_ASIDE
                           : crash_count >= FP4_CRASHES_TO_RUN_ALONE ? FP4_ACTION_RUN_ALONE
                                                                     : FP4_ACTION_RUN;
        file->todo_count++;
    }
}

/* A run that was killed may have left its last rows, or the file's name, unsynced. */
static fp4_status sync_as_it_is(const char *path, fp4_error *err)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const fp4_status status =
        fd < 0 ? fp4_disk_failure(path, "open", err) : fp4_sync(fd, path, err);
    if (fd >= 0) close(fd);
    return status ? status : fp4_sync_name(path, err);
}

/* A rebuilt file has the permissions of the one before, which may have been read-only. It is then
 * made writable until all ranks have opened it. */
static fp4_status open_on_rank_0(fp4_result_file *file, fp4_error *err)
{
    fp4_stat_uncached(file->path, &file->opened);
    if (!(file->opened.st_mode & S_IWUSR)) chmod(file->path, file->opened.st_mode | S_IWUSR);
    return fp4_open_for_writing(file, file->path, err);
}

static fp4_status make_ready(fp4_result_file *file, fp4_previous_result *previous,
                             const fp4_rank_context *rank_ctx, const char *command, fp4_error *err)
{
    if (fp4_is_up_to_date(file, previous)) return sync_as_it_is(file->path, err);
    const bool in_place = fp4_can_resume_in_place(file, previous, rank_ctx->world.size);
    fp4_status status = in_place ? fp4_sync_name(file->path, err)
                                 : fp4_build_result(file, previous, rank_ctx, command, err);
    if (!status) status = open_on_rank_0(file, err);
    if (!status && in_place) status = fp4_resume_in_place(file, previous, rank_ctx, err);
    return status;
}

/* On rank 0, decides what is left to do, and has a file ready for that. */
static fp4_status prepare(fp4_result_file *file, fp4_job_plan *plan,
                          const fp4_rank_context *rank_ctx, const fp4_start_options *start,
                          fp4_error *err)
{
    fp4_previous_result previous = {0};
    fp4_status status = take_over(file, start->fresh, &previous.results, err);
    if (!status)
        status = fp4_survey_job(plan, file->path, &previous, start->verify, rank_ctx->threads, err);
    file->rows = fp4_calloc(plan->item_count, sizeof *file->rows);
    file->row_indices = fp4_calloc(plan->item_count, sizeof *file->row_indices);
    for (int64_t i = 0; i < plan->item_count; i++) fp4_item_row(&plan->items[i], &file->rows[i]);
    if (!status) status = fp4_reuse_rows(file, &previous, rank_ctx->world.size, start->verify, err);
    decide_actions(file);
    if (!status) status = make_ready(file, &previous, rank_ctx, start->command, err);
    fp4_results_free(&previous.results);
    fp4_manifest_free(&previous.manifest);
    free(previous.index.sorted);
    free(previous.fates);
    free(previous.matches);
    return status;
}

fp4_status fp4_result_file_open(fp4_result_file *file, fp4_job_plan *plan,
                                const fp4_rank_context *rank_ctx, const fp4_start_options *start,
                                fp4_error *err)
{
    const fp4_world *world = &rank_ctx->world;
    *file = (fp4_result_file){plan, fp4_follow_links(plan->job.output), .fd = -1};
    count_datasets(file);
    file->actions = fp4_calloc(plan->item_count, sizeof *file->actions);
    fp4_status status = fp4_world_agree(
        world, world->rank == 0 ? prepare(file, plan, rank_ctx, start, err) : FP4_OK, err);
    fp4_world_broadcast(world, 0, &file->todo_count, sizeof file->todo_count);
    if (!status && file->todo_count > 0) status = fp4_join_ranks(file, rank_ctx, err);
    const mode_t mode = file->opened.st_mode;
    if (mode && !(mode & S_IWUSR)) chmod(file->path, mode);
    return status;
}

void fp4_result_file_close(fp4_result_file *file)
{
    if (file->fd >= 0) close(file->fd);
    fp4_lock_release(&file->lock);
    free(file->path);
    free(file->first_dataset);
    free(file->offsets);
    free(file->actions);
    free(file->rows);
    free(file->row_indices);
}
