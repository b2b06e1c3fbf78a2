#include "io/input_files.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "io/file.h"
#include "io/uncached.h"
#include "quant/alloc.h"

struct fp4_input_file {
    char *path;
    struct stat seen;
};

/* Lustre keeps times in whole seconds, so a second change within the second of the first would not
 * show. Nothing is read until that second is over. */
static void outwait_coarse_clock(const struct stat *about)
{
    if (about->st_ctim.tv_nsec == 0 && labs(time(NULL) - about->st_ctim.tv_sec) <= 1) sleep(2);
}

/* A tensor's files are a run of the source's list, in which neighbours share an entry. */
void fp4_tensor_add_file(fp4_tensor *tensor, const char *path, const struct stat *about)
{
    fp4_source *source = tensor->source;
    const int64_t count = source->file_count;
    if (count == 0 || strcmp(source->files[count - 1].path, path) != 0) {
        outwait_coarse_clock(about);
        source->files = fp4_grow(source->files, count, sizeof *source->files);
        source->files[source->file_count++] = (struct fp4_input_file){fp4_text("%s", path), *about};
    }
    if (tensor->end_file == 0) tensor->first_file = source->file_count - 1;
    tensor->end_file = source->file_count;
}

/* The device's number is left out, since each host numbers its network mounts as it likes. */
uint64_t fp4_tensor_stamp(const fp4_tensor *tensor)
{
    uint64_t hash = 0;
    for (int64_t i = tensor->first_file; i < tensor->end_file; i++) {
        const struct stat *seen = &tensor->source->files[i].seen;
        const int64_t facts[] = {(int64_t)seen->st_ino, seen->st_size,
                                 seen->st_mtim.tv_sec,  seen->st_mtim.tv_nsec,
                                 seen->st_ctim.tv_sec,  seen->st_ctim.tv_nsec};
        hash = XXH3_64bits_withSeed(facts, sizeof facts, hash);
    }
    return hash;
}

static fp4_status check_files(const fp4_source *source, int64_t first, int64_t end, fp4_error *err)
{
    fp4_status status = FP4_OK;
    for (int64_t i = first; !status && i < end; i++) {
        const struct fp4_input_file *file = &source->files[i];
        struct stat now = {0}; /* which matches no file, if this one is gone */
        fp4_stat_uncached(file->path, &now);
        status = fp4_check_same_state(file->path, &file->seen, &now, err);
    }
    return status;
}

fp4_status fp4_tensor_check_files(const fp4_tensor *tensor, fp4_error *err)
{
    return check_files(tensor->source, tensor->first_file, tensor->end_file, err);
}

fp4_status fp4_source_check_files(const fp4_source *source, fp4_error *err)
{
    return check_files(source, 0, source->file_count, err);
}

void fp4_source_free_files(fp4_source *source)
{
    for (int64_t i = 0; i < source->file_count; i++) free(source->files[i].path);
    free(source->files);
}
