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

void fp4_sync_folder(const char *path)
{
    const int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return;
    fsync(fd);
    close(fd);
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

fp4_status fp4_publish(const char *temporary, const char *path, fp4_error *err)
{
    const int fd = open(temporary, O_WRONLY | O_CLOEXEC);
    if (fd < 0) return fp4_disk_failure(path, "reopen", err);
    fp4_status status = fp4_reserve(fd, path, err);
    if (!status) status = fp4_sync(fd, path, err);
    close(fd);
    if (status) return status;
    if (rename(temporary, path) != 0) return fp4_disk_failure(path, "rename", err);

    char *folder = fp4_folder_of(path);
    fp4_sync_folder(folder);
    free(folder);
    return FP4_OK;
}

void fp4_mark_in_use(int fd)
{
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK, .l_whence = SEEK_SET});
}

bool fp4_is_in_use(const char *path)
{
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const bool used = fcntl(fd, F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
    if (fd >= 0) close(fd);
    return used;
}

static bool is_still_there(const fp4_lock *lock)
{
    struct stat held, named;
    return fstat(lock->fd, &held) == 0 && stat(lock->path, &named) == 0 &&
           held.st_ino == named.st_ino;
}

fp4_status fp4_lock_take(fp4_lock *lock, const char *path, fp4_error *err)
{
    *lock = (fp4_lock){.path = fp4_text("%s.lock", path), .fd = -1};
    /* A holder removes the lock file when it is done. If that happens between our open() and our
     * lock, we have locked a deleted file, and must try again. */
    for (int attempt = 0; attempt < 8; attempt++) {
        lock->fd = open(lock->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (lock->fd < 0) return fp4_disk_failure(lock->path, "create", err);
        const struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
        const bool locked = fcntl(lock->fd, F_SETLK, &whole) == 0;
        if (!locked && errno != EAGAIN && errno != EACCES) lock->unsupported = errno;
        if (lock->unsupported || (locked && is_still_there(lock))) return FP4_OK;
        close(lock->fd);
        lock->fd = -1;
        if (!locked) break;
    }
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: another run is writing it; wait for that run, or choose another output",
                    path);
}

void fp4_lock_release(fp4_lock *lock)
{
    if (lock->path && lock->fd >= 0) {
        if (lseek(lock->fd, 0, SEEK_END) == 0) unlink(lock->path); /* our lock files are empty */
        close(lock->fd);
    }
    free(lock->path);
    *lock = (fp4_lock){0};
}
