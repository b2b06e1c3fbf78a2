/* For LD_PRELOAD: makes the disk, or the allocator, fail.
 *
 * These watch and spoil the plain writes to a result whose name ends in "out.h5":
 *
 *   DISK_LOG     a file that gets "write PID OFFSET BYTES" and "sync PID 0 0" lines
 *   DISK_SHORT   the most bytes that one write moves
 *   DISK_FULL    writes fail from this one on
 *   DISK_KILL    the process is killed halfway through this write
 *   DISK_SIGNAL  is raised at the first write
 *   DISK_SHELL   a command that is run before the first write
 *   DISK_TOUCH   a file that every write gives a new time
 *   DISK_SYNC    syncs fail from this one on
 *
 * Writes of 8 bytes, which count a row's interruptions, have no number there.
 *
 * These fail the n-th call of a kind, on any file and in any library:
 *
 *   FAIL_KIND    "write", "sync", "name" or "alloc"; see the calls at the end of this file
 *   FAIL_AT      n, from 1
 *   FAIL_HOW     "once", "always" for all later calls too, or "kill" to die at the call
 *   FAIL_FROM    counts only the allocations of libraries that have this in their file's name
 *   FAIL_COUNT   a file that gets the number of such calls at exit
 *
 * A failure leaves the file "failed" in the working directory. */
#include <dlfcn.h>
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
#include <sys/wait.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

static atomic_long calls;

static long setting(const char *name)
{
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 10) : 1L << 60;
}

static bool is_set_to(const char *name, const char *wanted)
{
    const char *value = getenv(name);
    return value && strcmp(value, wanted) == 0;
}

static bool fails(const char *kind, int cause)
{
    if (!is_set_to("FAIL_KIND", kind)) return false;
    const long past = ++calls - setting("FAIL_AT");
    if (past < 0 || (past > 0 && !is_set_to("FAIL_HOW", "always"))) return false;
    mknod("failed", S_IFREG | 0600, 0);
    if (is_set_to("FAIL_HOW", "kill")) raise(SIGKILL);
    errno = cause;
    return true;
}

static void append(const char *path, const char *line)
{
    const int log = path ? open(path, O_WRONLY | O_APPEND | O_CREAT, 0600) : -1;
    if (log < 0) return;
    (void)!write(log, line, strlen(line));
    syscall(SYS_close, log);
}

__attribute__((destructor)) static void write_count(void)
{
    char line[32];
    snprintf(line, sizeof line, "%ld\n", (long)calls);
    append(getenv("FAIL_COUNT"), line);
}

/* Ranks other than 0 open the result under a second name. */
static bool is_watched(int fd)
{
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    const ssize_t length = readlink(link, path, sizeof path - 1);
    return (length >= 6 && strcmp(path + length - 6, "out.h5") == 0) ||
           strstr(path, "out.h5.fp4run-link");
}

static void record(const char *what, long offset, long bytes)
{
    char line[96];
    snprintf(line, sizeof line, "%s %d %ld %ld\n", what, getpid(), offset, bytes);
    append(getenv("DISK_LOG"), line);
}

static void run_shell(const char *command)
{
    const pid_t child = fork();
    if (child == 0) execl("/usr/bin/env", "env", "-u", "LD_PRELOAD", "sh", "-c", command, NULL);
    waitpid(child, NULL, 0);
}

EXPORTED ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    static atomic_long writes;
    if (fails("write", ENOSPC)) return -1;
    if (!is_watched(fd)) return syscall(SYS_pwrite64, fd, buf, n, offset);
    const long number = n == sizeof(long) ? 0 : ++writes;
    const char *touched = getenv("DISK_TOUCH"), *command = getenv("DISK_SHELL");
    if (number == 1 && getenv("DISK_SIGNAL")) raise((int)setting("DISK_SIGNAL"));
    if (number == 1 && command) run_shell(command);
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

EXPORTED ssize_t pwrite64(int fd, const void *buf, size_t n, off_t offset)
{
    return pwrite(fd, buf, n, offset);
}

EXPORTED int fallocate(int fd, int mode, off_t offset, off_t len)
{
    return fails("write", ENOSPC) ? -1 : (int)syscall(SYS_fallocate, fd, mode, offset, len);
}

EXPORTED int ftruncate64(int fd, off_t length)
{
    return fails("write", EFBIG) ? -1 : (int)syscall(SYS_ftruncate, fd, length);
}

EXPORTED int ftruncate(int fd, off_t length)
{
    return ftruncate64(fd, length);
}

EXPORTED int fdatasync(int fildes)
{
    static atomic_long syncs;
    if (fails("sync", EIO)) return -1;
    if (is_watched(fildes) && ++syncs >= setting("DISK_SYNC")) {
        errno = EIO;
        return -1;
    }
    if (is_watched(fildes)) record("sync", 0, 0);
    return (int)syscall(SYS_fdatasync, fildes);
}

EXPORTED int fsync(int fd)
{
    return fails("sync", EIO) ? -1 : (int)syscall(SYS_fsync, fd);
}

/* NFS reports at close() what it could not write. */
EXPORTED int close(int fd)
{
    struct stat about;
    const bool written = fstat(fd, &about) == 0 && S_ISREG(about.st_mode) && about.st_size > 0 &&
                         (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
    const int closed = (int)syscall(SYS_close, fd);
    return written && fails("sync", EDQUOT) ? -1 : closed;
}

EXPORTED int rename(const char *old, const char *new)
{
    return fails("name", EIO) ? -1 : renameat(AT_FDCWD, old, AT_FDCWD, new);
}

EXPORTED int mkdir(const char *path, mode_t mode)
{
    return fails("name", ENOSPC) ? -1 : mkdirat(AT_FDCWD, path, mode);
}

EXPORTED int fchmod(int fd, mode_t mode)
{
    return fails("name", EIO) ? -1 : (int)syscall(SYS_fchmod, fd, mode);
}

/* The sanitizer has an allocator of its own, which these would go around. */
#ifndef __SANITIZE_ADDRESS__
/* NOLINTBEGIN(bugprone-reserved-identifier): glibc's own names for its allocator */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */

static bool allocation_fails(const void *caller)
{
    const char *from = getenv("FAIL_FROM");
    Dl_info about;
    if (from && !(dladdr(caller, &about) && strstr(basename(about.dli_fname), from))) return false;
    return fails("alloc", ENOMEM);
}

EXPORTED void *malloc(size_t size)
{
    return allocation_fails(__builtin_return_address(0)) ? NULL : __libc_malloc(size);
}

EXPORTED void *calloc(size_t nmemb, size_t size)
{
    return allocation_fails(__builtin_return_address(0)) ? NULL : __libc_calloc(nmemb, size);
}

EXPORTED void *realloc(void *ptr, size_t size)
{
    return size && allocation_fails(__builtin_return_address(0)) ? NULL : __libc_realloc(ptr, size);
}

EXPORTED void *memalign(size_t alignment, size_t size)
{
    return allocation_fails(__builtin_return_address(0)) ? NULL : __libc_memalign(alignment, size);
}

EXPORTED int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    *memptr =
        allocation_fails(__builtin_return_address(0)) ? NULL : __libc_memalign(alignment, size);
    return *memptr ? 0 : ENOMEM;
}
#endif
