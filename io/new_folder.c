#include "io/new_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file.h"
#include "io/json.h"
#include "io/temporary.h"
#include "quant/alloc.h"

fp4_status fp4_folder_begin(const char *path, fp4_new_folder *folder, fp4_error *err)
{
    int length = (int)strlen(path);
    while (length > 1 && path[length - 1] == '/') length--;
    *folder = (fp4_new_folder){.path = fp4_text("%.*s", length, path)};
    fp4_status status = fp4_check_absent(folder->path, err);
    if (!status) status = fp4_check_can_create(folder->path, err);
    if (status) return status;
    folder->temporary = fp4_text("%s.%d.partial", folder->path, getpid());
    fp4_temporary_add(folder->temporary);
    if (mkdir(folder->temporary, 0777) == 0) return FP4_OK;
    return fp4_disk_failure(folder->temporary, "create", err);
}

/* If another process creates `path` after the check, nothing is lost: rename() replaces only an
 * empty folder. */
static fp4_status publish(const fp4_new_folder *folder, fp4_error *err)
{
    fp4_status status = fp4_sync_folder(folder->temporary, err);
    if (!status) status = fp4_check_absent(folder->path, err);
    if (status) return status;
    if (rename(folder->temporary, folder->path) != 0)
        return fp4_disk_failure(folder->path, "rename", err);
    /* Any failure from here on removes the folder, since it would block the next try. */
    fp4_temporary_add(folder->path);
    status = fp4_sync_name(folder->path, err);
    if (status) fp4_temporary_remove(folder->path);
    return status;
}

fp4_status fp4_folder_end(fp4_new_folder *folder, fp4_status status, fp4_error *err)
{
    if (!status) status = publish(folder, err);
    if (folder->temporary) fp4_temporary_remove(folder->temporary);
    free(folder->temporary);
    free(folder->path);
    return status;
}

fp4_status fp4_file_begin(const fp4_new_folder *folder, const char *name, fp4_new_file *file,
                          fp4_error *err)
{
    char *temporary = fp4_text("%s/%s", folder->temporary, name);
    file->path = fp4_text("%s/%s", folder->path, name);
    file->fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    const fp4_status status = file->fd < 0 ? fp4_disk_failure(file->path, "create", err) : FP4_OK;
    free(temporary);
    return status;
}

fp4_status fp4_file_end(fp4_new_file *file, fp4_status status, fp4_error *err)
{
    if (!status) status = fp4_sync(file->fd, file->path, err);
    status = fp4_close(file->fd, file->path, status, err);
    free(file->path);
    return status;
}

fp4_status fp4_folder_put_json(const fp4_new_folder *folder, const char *name, const json_t *value,
                               fp4_error *err)
{
    char *text = fp4_json_format(value);
    fp4_new_file file;
    fp4_status status = fp4_file_begin(folder, name, &file, err);
    if (!status) status = fp4_write_at(file.fd, file.path, text, (int64_t)strlen(text), 0, err);
    free(text);
    return fp4_file_end(&file, status, err);
}
