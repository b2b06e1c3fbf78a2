#include "runner/record/result_file.h"

fp4_status fp4_write_row(const fp4_result_file *file, int64_t item, const fp4_result_row *row,
                         size_t from, size_t to, fp4_error *err)
{
    const int64_t offset =
        file->rows_offset + (int64_t)(file->row_indices[item] * sizeof *row + from);
    return fp4_write_at(file->fd, file->path, (const char *)row + from, (int64_t)(to - from),
                        offset, err);
}

int64_t fp4_next_item(const fp4_result_file *file, const fp4_task *task, int64_t item)
{
    for (; item < task->end; item++)
        if (file->actions[item] == task->action && file->plan->items[item].replica == task->replica)
            return item;
    return -1;
}
