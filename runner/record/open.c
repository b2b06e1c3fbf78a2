/* Opens the result file of a run: checks the path, decides what is left to do, and has the file
 * built or resumed. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runner/plan/item.h"
#include "runner/record/resume.h"

static bool is_same_file(const char *path, const struct stat *other)
{
    struct stat about;
    return stat(path, &about) == 0 && about.st_dev == other->st_dev &&
           about.st_ino == other->st_ino;
}

/* Checks the output path, and loads the result that is already there, if any. The caller frees
 * `previous` whatever the status. */
static fp4_status examine(const fp4_job_plan *plan, fp4_results *previous, fp4_error *err)
{
    *previous = (fp4_results){0};
    const fp4_job *job = &plan->job;
    const char *path = job->output;
    struct stat about;
    if (!path)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: it names no result file; set `output`, or pass -o",
                        job->diagnostics.path);
    const fp4_status status = fp4_check_can_create(path, err);
    if (status || stat(path, &about) != 0 || (S_ISREG(about.st_mode) && about.st_size == 0))
        return status;
    for (int i = 0; i < job->input_count; i++)
        if (job->inputs[i].path && is_same_file(job->inputs[i].path, &about))
            return fp4_fail(err, FP4_ERR_INPUT,
                            "%s: it is the job's input `%s`; choose another output", path,
                            job->inputs[i].alias);

    if (fp4_results_load(path, false, previous, err))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: it exists, and is no result file that this fp4run can read; remove "
                        "it, or choose another output",
                        path);
    return FP4_OK;
}

fp4_status fp4_result_file_check(const fp4_job_plan *plan, fp4_error *err)
{
    fp4_results previous;
    const fp4_status status = examine(plan, &previous, err);
    fp4_results_free(&previous);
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

static bool is_up_to_date(const fp4_result_file *file, const fp4_previous_result *previous)
{
    for (int64_t i = 0; i < file->plan->item_count; i++)
        if (strcmp(file->rows[i].verdict, FP4_PENDING) == 0) return false;
    return previous->same_items && file->todo_count == 0;
}

static fp4_status open_for_writing(fp4_result_file *file, fp4_error *err)
{
    file->fd = open(file->path, O_RDWR | O_CLOEXEC);
    if (file->fd < 0)
        return fp4_fail(err, FP4_ERR_DISK, "%s: %s; write to a file system that all ranks share",
                        file->path, strerror(errno));
    fp4_mark_in_use(file->fd);
    return FP4_OK;
}

/* Takes the lock, decides what is left to do, and has a file ready for that. */
static fp4_status prepare(fp4_result_file *file, const fp4_rank_context *rank_ctx,
                          const fp4_start_options *start, fp4_error *err)
{
    const fp4_job_plan *plan = file->plan;
    fp4_previous_result previous = {0};
    fp4_status status = fp4_lock_take(&file->lock, file->path, err);
    if (file->lock.unsupported)
        fp4_say("warning: %s cannot be locked (%s); make sure that no other run writes it",
                file->path, strerror(file->lock.unsupported));
    if (!status) status = examine(plan, &previous.results, err);
    if (start->fresh) fp4_results_free(&previous.results);
    file->rows = fp4_calloc(plan->item_count, sizeof *file->rows);
    file->row_indices = fp4_calloc(plan->item_count, sizeof *file->row_indices);
    for (int64_t i = 0; i < plan->item_count; i++) fp4_item_row(&plan->items[i], &file->rows[i]);
    if (!status) status = fp4_reuse_rows(file, &previous, rank_ctx->world.size, start->verify, err);
    decide_actions(file);
    if (!status && !is_up_to_date(file, &previous)) {
        const bool in_place = fp4_can_resume_in_place(file, &previous, rank_ctx->world.size);
        if (!in_place) status = fp4_build_result(file, &previous, rank_ctx, start->command, err);
        if (!status) status = open_for_writing(file, err);
        if (!status && in_place) status = fp4_resume_in_place(file, &previous, rank_ctx, err);
    }
    fp4_previous_result_free(&previous);
    return status;
}

/* Opens the file on a rank other than 0, and checks that it is the one that rank 0 made. In a
 * folder that is local to a node, the same path may be a different file. */
static fp4_status join(fp4_result_file *file, const fp4_rank_context *rank_ctx, fp4_error *err)
{
    fp4_rank_row first;
    const fp4_status status = open_for_writing(file, err);
    if (status) return status;
    if (!fp4_read_at(file->fd, file->path, &first, sizeof first, file->ranks_offset, err) &&
        first.started_ns == rank_ctx->ranks->started_ns)
        return FP4_OK;
    return fp4_fail(
        err, FP4_ERR_DISK,
        "%s: it is not the file that rank 0 made; write to a file system that all ranks share",
        file->path);
}

fp4_status fp4_result_file_open(fp4_result_file *file, const fp4_job_plan *plan,
                                const fp4_rank_context *rank_ctx, const fp4_start_options *start,
                                fp4_error *err)
{
    const fp4_world *world = &rank_ctx->world;
    const int64_t items = plan->item_count;
    *file = (fp4_result_file){plan, fp4_follow_links(plan->job.output), .fd = -1};
    count_datasets(file);
    file->actions = fp4_calloc(items, sizeof *file->actions);
    const fp4_status status = fp4_world_agree(
        world, world->rank == 0 ? prepare(file, rank_ctx, start, err) : FP4_OK, err);
    fp4_world_broadcast(world, 0, &file->todo_count, sizeof file->todo_count);
    if (status || file->todo_count == 0) return status;
    fp4_world_broadcast(world, 0, file->actions, items * sizeof *file->actions);
    fp4_world_broadcast(world, 0, file->offsets, file->first_dataset[items] * sizeof(int64_t));
    fp4_world_broadcast(world, 0, &file->ranks_offset, sizeof file->ranks_offset);
    return fp4_world_agree(world, world->rank == 0 ? FP4_OK : join(file, rank_ctx, err), err);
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
