#include "io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "quant/alloc.h"

fp4_status fp4_read_at(int fd, const char *path, void *to, int64_t bytes, int64_t offset,
                       fp4_error *err)
{
    for (int64_t done = 0; done < bytes;) {
        const ssize_t moved = pread(fd, (char *)to + done, bytes - done, offset + done);
        if (moved < 0 && errno == EINTR) continue;
        if (moved <= 0)
            return fp4_fail(err, FP4_ERR_INPUT, "%s: cannot read it: %s", path,
                            moved ? strerror(errno) : "it is cut short; copy it again");
        done += moved;
    }
    return FP4_OK;
}

fp4_status fp4_disk_failure(const char *path, const char *doing, fp4_error *err)
{
    const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return fp4_fail(err, FP4_ERR_DISK, "%s: cannot %s it: %s%s", path, doing,
                    errno ? strerror(errno) : "HDF5 refused",
                    full ? "; make room, write elsewhere, or save less"
                         : "; check the file system, or write elsewhere");
}

fp4_status fp4_open_failure(const char *path, const char *fix, fp4_error *err)
{
    return fp4_fail(err, FP4_ERR_INPUT, "%s: %s; %s", path,
                    errno ? strerror(errno) : "not a regular file",
                    errno == EMFILE ? "raise `ulimit -Hn`, or join some files" : fix);
}

fp4_status fp4_write_at(int fd, const char *path, const void *from, int64_t bytes, int64_t offset,
                        fp4_error *err)
{
    for (int64_t done = 0; done < bytes;) {
        errno = ENOSPC; /* reported if pwrite() returns 0, which sets no errno */
        const ssize_t moved = pwrite(fd, (const char *)from + done, bytes - done, offset + done);
        if (moved < 0 && errno == EINTR) continue;
        if (moved <= 0) return fp4_disk_failure(path, "write", err);
        done += moved;
    }
    return FP4_OK;
}

fp4_status fp4_sync(int fd, const char *path, fp4_error *err)
{
    return fdatasync(fd) == 0 ? FP4_OK : fp4_disk_failure(path, "sync", err);
}

fp4_status fp4_close(int fd, const char *path, fp4_status status, fp4_error *err)
{
    if (fd >= 0 && close(fd) != 0 && !status) return fp4_disk_failure(path, "write", err);
    return status;
}

fp4_status fp4_sync_folder(const char *path, fp4_error *err)
{
    const int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return FP4_OK; /* one may be allowed to write in a folder, and not to read it */
    /* Some file systems cannot sync a folder, and do not need to. */
    const bool synced = fsync(fd) == 0 || errno == EINVAL || errno == ENOTSUP;
    return fp4_close(fd, path, synced ? FP4_OK : fp4_disk_failure(path, "sync", err), err);
}

fp4_status fp4_sync_name(const char *path, fp4_error *err)
{
    char *folder = fp4_folder_of(path);
    const fp4_status status = fp4_sync_folder(folder, err);
    free(folder);
    return status;
}

void fp4_start_writeback(int fd, int64_t bytes, int64_t offset)
{
    enum { WORTH_A_REQUEST = 1 << 20 };
    /* It does not wait, so it leaves any error for the sync to report. */
    if (bytes >= WORTH_A_REQUEST) sync_file_range(fd, offset, bytes, SYNC_FILE_RANGE_WRITE);
}

char *fp4_folder_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash) return fp4_text(".");
    return fp4_text("%.*s", slash == path ? 1 : (int)(slash - path), path);
}

int64_t fp4_folder_inode(const char *path)
{
    struct stat about = {0};
    char *folder = fp4_folder_of(path);
    stat(folder, &about);
    free(folder);
    return (int64_t)about.st_ino;
}

char *fp4_follow_links(const char *path)
{
    enum { MAX_LINKS = 40 };
    char *found = fp4_text("%s", path);
    for (int depth = 0; depth < MAX_LINKS; depth++) {
        char target[PATH_MAX] = "";
        if (readlink(found, target, sizeof target - 1) < 0) break;
        char *folder = fp4_folder_of(found);
        free(found);
        found = target[0] == '/' ? fp4_text("%s", target) : fp4_text("%s/%s", folder, target);
        free(folder);
    }
    return found;
}

static bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

fp4_status fp4_check_same_state(const char *path, const struct stat *then, const struct stat *now,
                                fp4_error *err)
{
    /* A writer may put the modification time back, and then only the status time tells. But chmod,
     * chown and a new hard link move that time too, and they are harmless. */
    const bool harmless = now->st_mode != then->st_mode || now->st_uid != then->st_uid ||
                          now->st_gid != then->st_gid || now->st_nlink != then->st_nlink;
    if (now->st_ino == then->st_ino && now->st_size == then->st_size &&
        same_time(now->st_mtim, then->st_mtim) &&
        (harmless || same_time(now->st_ctim, then->st_ctim)))
        return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: it changed during the run; run again once it is at rest", path);
}

fp4_status fp4_check_unchanged(int fd, const char *path, const struct stat *opened, fp4_error *err)
{
    struct stat now = {0};
    fstat(fd, &now);
    return fp4_check_same_state(path, opened, &now, err);
}

fp4_status fp4_check_absent(const char *path, fp4_error *err)
{
    struct stat about;
    if (lstat(path, &about) != 0) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "%s: it exists; remove it, or choose another name", path);
}

fp4_status fp4_check_can_create(const char *path, fp4_error *err)
{
    enum { LONGEST_NAME = NAME_MAX - 24 }; /* leaves room for a temporary suffix */
    struct stat about;
    const size_t length = strlen(basename(path));
    if (length == 0 || length > LONGEST_NAME || (stat(path, &about) == 0 && S_ISDIR(about.st_mode)))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "\"%s\" cannot be a file; give a name of 1 to %d bytes that is no folder's",
                        path, LONGEST_NAME);
    char *folder = fp4_folder_of(path), *inside = fp4_text("%s/.", folder);
    fp4_status status = FP4_OK;
    if (access(inside, W_OK | X_OK) != 0)
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "%s: cannot write in folder %s: %s; create it, or choose another", path,
                          folder, strerror(errno));
    free(inside);
    free(folder);
    return status;
}

fp4_status fp4_reserve(int fd, const char *path, fp4_error *err)
{
    struct stat about;
    if (fstat(fd, &about) != 0) return fp4_disk_failure(path, "examine", err);
    /* Not posix_fallocate(), which writes every block where the file system cannot reserve. */
    if (fallocate(fd, 0, 0, about.st_size) != 0 && errno != EOPNOTSUPP && errno != ENOSYS)
        return fp4_disk_failure(path, "reserve space for", err);
    return FP4_OK;
}
