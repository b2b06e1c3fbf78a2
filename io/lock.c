#include "io/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/file.h"
#include "io/temporary.h"
#include "io/uncached.h"
#include "quant/alloc.h"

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
    return fstat(lock->fd, &held) == 0 && fp4_stat_uncached(lock->path, &named) &&
           held.st_ino == named.st_ino;
}

/* Our lock files are empty. Any other file of that name is the user's, and must stay. */
static bool is_empty(const fp4_lock *lock)
{
    return lseek(lock->fd, 0, SEEK_END) == 0;
}

fp4_status fp4_lock_take(fp4_lock *lock, const char *path, fp4_error *err)
{
    *lock = (fp4_lock){.path = fp4_text("%s.lock", path), .fd = -1};
    /* A holder removes the lock file when it is done. If that happens between our open() and our
     * lock, we have locked a deleted file, and must try again. */
    for (int attempt = 0; attempt < 8; attempt++) {
        fp4_refresh_name(lock->path);
        lock->fd = open(lock->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (lock->fd < 0) return fp4_disk_failure(lock->path, "create", err);
        const struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
        const bool locked = fcntl(lock->fd, F_SETLK, &whole) == 0;
        if (!locked && errno != EAGAIN && errno != EACCES) lock->unsupported = errno;
        if (lock->unsupported || (locked && is_still_there(lock))) {
            if (is_empty(lock)) fp4_temporary_add(lock->path);
            return FP4_OK;
        }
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
        if (is_empty(lock)) fp4_temporary_remove(lock->path);
        close(lock->fd);
    }
    free(lock->path);
    *lock = (fp4_lock){0};
}
