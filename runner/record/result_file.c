#include "runner/record/result_file.h"

#include "io/uncached.h"

fp4_status fp4_write_row(const fp4_result_file *file, int64_t item, const fp4_result_row *row,
                         size_t from, size_t to, fp4_error *err)
{
    const int64_t offset =
        file->rows_offset + (int64_t)(file->row_indices[item] * sizeof *row + from);
    return fp4_write_at(file->fd, file->path, (const char *)row + from, (int64_t)(to - from),
                        offset, err);
}

fp4_status fp4_check_result_path(const fp4_result_file *file, fp4_error *err)
{
    struct stat now;
    fp4_refresh_name(file->path);
    if (fp4_stat_uncached(file->path, &now) && now.st_ino == file->opened.st_ino) return FP4_OK;
    return fp4_fail(err, FP4_ERR_DISK,
                    "%s: it was removed, moved or replaced during the run; move it back if you "
                    "have it, and run again",
                    file->path);
}

fp4_status fp4_result_file_finish(fp4_result_file *file, fp4_error *err)
{
    if (file->fd < 0) return FP4_OK;
    /* The check comes first, since the inode's number may be reused once the file is closed. */
    const fp4_status status =
        fp4_close(file->fd, file->path, fp4_check_result_path(file, err), err);
    file->fd = -1;
    return status;
}

int64_t fp4_next_item(const fp4_result_file *file, const fp4_task *task, int64_t item)
{
    for (; item < task->end; item++)
        if (file->actions[item] == task->action && file->plan->items[item].replica == task->replica)
            return item;
    return -1;
}
