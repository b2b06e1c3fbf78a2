#include "io/uncached.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/file.h"
#include "quant/alloc.h"

void fp4_refresh_name(const char *path)
{
    /* Opening a folder makes an NFS client check it, and forget its names if it has changed. */
    char *above = fp4_folder_of(path), *folder = fp4_text("%s/.", above); /* so, never a link */
    const int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) close(fd);
    /* FUSE looks a name up again only when it is to be created. A folder cannot be linked, so this
     * attempt always fails. */
    (void)!link(folder, path);
    free(folder);
    free(above);
}

bool fp4_stat_uncached(const char *path, struct stat *about)
{
    /* The first call renews the cache from which the second is answered. */
    statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &(struct statx){0});
    return stat(path, about) == 0;
}
