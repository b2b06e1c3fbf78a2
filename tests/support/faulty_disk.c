/* For LD_PRELOAD: watches and spoils the plain writes to a file whose name ends in "out.h5".
 *
 *   DISK_LOG     a file that gets "write PID OFFSET BYTES" and "sync PID 0 0" lines
 *   DISK_SHORT   the most bytes that one write moves
 *   DISK_FULL    writes fail from this one on
 *   DISK_KILL    the process is killed halfway through this write
 *   DISK_SIGNAL  is raised at the first write
 *   DISK_TOUCH   a file that every write gives a new time
 *   DISK_SYNC    syncs fail from this one on
 *
 * Writes of 8 bytes, which count a row's interruptions, have no number. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

static bool is_watched(int fd)
{
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    const ssize_t length = readlink(link, path, sizeof path - 1);
    return length >= 6 && strcmp(path + length - 6, "out.h5") == 0;
}

static long setting(const char *name)
{
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 10) : 1L << 60;
}

static void record(const char *what, long offset, long bytes)
{
    const char *path = getenv("DISK_LOG");
    const int log = path ? open(path, O_WRONLY | O_APPEND | O_CREAT, 0600) : -1;
    if (log < 0) return;
    dprintf(log, "%s %d %ld %ld\n", what, getpid(), offset, bytes);
    close(log);
}

EXPORTED ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    static atomic_long writes;
    if (!is_watched(fd)) return syscall(SYS_pwrite64, fd, buf, n, offset);
    const long number = n == sizeof(long) ? 0 : ++writes;
    const char *touched = getenv("DISK_TOUCH");
    if (number == 1 && getenv("DISK_SIGNAL")) raise((int)setting("DISK_SIGNAL"));
    if (touched) utimensat(AT_FDCWD, touched, NULL, 0);
    if (number >= setting("DISK_FULL")) {
        errno = ENOSPC;
        return -1;
    }
    if ((long)n > setting("DISK_SHORT")) n = setting("DISK_SHORT");
    const bool fatal = number == setting("DISK_KILL");
    const ssize_t moved = syscall(SYS_pwrite64, fd, buf, fatal ? n / 2 : n, offset);
    if (fatal) raise(SIGKILL);
    record("write", offset, moved);
    return moved;
}

EXPORTED int fdatasync(int fildes)
{
    static atomic_long syncs;
    if (is_watched(fildes) && ++syncs >= setting("DISK_SYNC")) {
        errno = EIO;
        return -1;
    }
    if (is_watched(fildes)) record("sync", 0, 0);
    return (int)syscall(SYS_fdatasync, fildes);
}
