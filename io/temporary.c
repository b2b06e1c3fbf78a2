#include "io/temporary.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "quant/alloc.h"

/* No command has more at a time than a lock and one file or folder. An empty path is a free slot.
 */
static char paths[4][PATH_MAX];

static void replace(const char *old, const char *new)
{
    for (int i = 0; i < FP4_COUNT(paths); i++)
        if (strcmp(paths[i], old) == 0) {
            snprintf(paths[i], sizeof paths[i], "%s", new);
            return;
        }
}

void fp4_temporary_add(const char *path)
{
    replace("", path);
}

/* opendir() would allocate. */
static void remove_folder(const char *path)
{
    const int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0) return;
    struct dirent64 batch[16];
    for (ssize_t bytes; (bytes = syscall(SYS_getdents64, fd, batch, sizeof batch)) > 0;)
        for (const struct dirent64 *entry = batch; (char *)entry < (char *)batch + bytes;
             entry = (const void *)((char *)entry + entry->d_reclen))
            unlinkat(fd, entry->d_name, 0);
    close(fd);
    rmdir(path);
}

void fp4_temporary_remove(const char *path)
{
    if (unlink(path) != 0) remove_folder(path);
    replace(path, "");
}

void fp4_temporary_remove_all(void)
{
    for (int i = 0; i < FP4_COUNT(paths); i++)
        if (paths[i][0]) fp4_temporary_remove(paths[i]);
}
