#include "io/mapped_tempfile.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "quant/alloc.h"

struct fp4_mapping {
    void *memory;
    size_t bytes;
};

/* Sets errno on failure. The disk space is allocated first, since otherwise a full disk would raise
 * SIGBUS at some later write. */
static void *map_new_file(const char *beside, int64_t bytes)
{
    char *name = fp4_text("%s.spool-XXXXXX", beside);
    const int fd = mkostemp(name, O_CLOEXEC);
    if (fd >= 0) unlink(name);
    free(name);
    if (fd < 0) return MAP_FAILED;
    int failure = posix_fallocate(fd, 0, bytes);
    void *memory =
        failure ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (!failure) failure = errno;
    close(fd);
    errno = failure;
    return memory;
}

void *fp4_tempfile_alloc(fp4_mapped_tempfile *tempfile, int64_t bytes, fp4_status *status,
                         fp4_error *err)
{
    if (*status) return NULL;
    void *memory = map_new_file(tempfile->beside, ++bytes); /* mmap() refuses a size of 0 */
    if (memory == MAP_FAILED) {
        *status = fp4_fail(err, FP4_ERR_MEMORY,
                           "out of memory, and %.1f MiB cannot be kept beside %s either: %s; make "
                           "room there, or split the layer",
                           (double)bytes / (1 << 20), tempfile->beside, strerror(errno));
        return NULL;
    }
    tempfile->blocks = fp4_grow(tempfile->blocks, tempfile->count, sizeof *tempfile->blocks);
    tempfile->blocks[tempfile->count++] = (struct fp4_mapping){memory, bytes};
    return memory;
}

void fp4_tempfile_evict(const fp4_mapped_tempfile *tempfile)
{
    for (int i = 0; i < tempfile->count; i++)
        madvise(tempfile->blocks[i].memory, tempfile->blocks[i].bytes, MADV_DONTNEED);
}

void fp4_tempfile_release(fp4_mapped_tempfile *tempfile)
{
    for (int i = 0; i < tempfile->count; i++)
        munmap(tempfile->blocks[i].memory, tempfile->blocks[i].bytes);
    free(tempfile->blocks);
    *tempfile = (fp4_mapped_tempfile){.beside = tempfile->beside};
}
