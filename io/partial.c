#include "io/partial.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "io/file.h"
#include "io/temporary.h"
#include "io/uncached.h"
#include "quant/alloc.h"

fp4_status fp4_partial_begin(fp4_partial *file, const char *path, const char *suffix,
                             fp4_error *err)
{
    *file = (fp4_partial){path, suffix ? fp4_text("%s.%s", path, suffix)
                                       : fp4_text("%s.%d.partial", path, getpid())};
    fp4_refresh_name(file->temporary);
    unlink(file->temporary);
    fp4_temporary_add(file->temporary);
    /* What replaces a file may be as private as that, so until the end only its owner reads it. */
    const mode_t mode = access(path, F_OK) == 0 ? 0600 : 0666;
    file->fd = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return file->fd < 0 ? fp4_disk_failure(path, "create", err) : FP4_OK;
}

/* The new file may have inherited a list from its folder, which the old one does not have. */
static void copy_access_list(const fp4_partial *file)
{
    static const char *const names[] = {"system.posix_acl_access", "system.nfs4_acl"};
    char *list = fp4_calloc(XATTR_SIZE_MAX, 1);
    for (int i = 0; i < FP4_COUNT(names); i++) {
        const ssize_t size = getxattr(file->path, names[i], list, XATTR_SIZE_MAX);
        if (size > 0)
            fsetxattr(file->fd, names[i], list, size, 0);
        else
            fremovexattr(file->fd, names[i]);
    }
    free(list);
}

static fp4_status copy_permissions(const fp4_partial *file, fp4_error *err)
{
    struct stat old, own;
    if (!fp4_stat_uncached(file->path, &old)) return FP4_OK;
    mode_t mode = old.st_mode & ALLPERMS;
    /* Only root can keep another's ownership, and only a member the group. A different group gets
     * what everyone had. */
    if (fchown(file->fd, old.st_uid, old.st_gid) != 0 && fchown(file->fd, -1, old.st_gid) != 0)
        mode = (mode & ~S_IRWXG) | (mode & S_IRWXO) << 3;
    else
        copy_access_list(file);
    /* A file system without modes may refuse fchmod(), but then all its files have the same. */
    if ((fstat(file->fd, &own) == 0 && (own.st_mode & ALLPERMS) == mode) ||
        fchmod(file->fd, mode) == 0)
        return FP4_OK;
    return fp4_disk_failure(file->path, "set the permissions of", err);
}

fp4_status fp4_partial_end(fp4_partial *file, fp4_status status, fp4_error *err)
{
    if (!status) status = fp4_reserve(file->fd, file->path, err);
    if (!status) status = copy_permissions(file, err);
    if (!status && fsync(file->fd) != 0) status = fp4_disk_failure(file->path, "sync", err);
    status = fp4_close(file->fd, file->path, status, err);
    if (!status && rename(file->temporary, file->path) != 0)
        status = fp4_disk_failure(file->path, "rename", err);
    fp4_temporary_remove(file->temporary);
    free(file->temporary);
    return status ? status : fp4_sync_name(file->path, err);
}
