/* Host memory that is mapped from unlinked temporary files, so that it may exceed the host's
 * RAM. */
#ifndef FP4_IO_MAPPED_TEMPFILE_H
#define FP4_IO_MAPPED_TEMPFILE_H

#include <stdint.h>

#include "quant/error.h"

/* Initialize one as {.beside = path}. Its files are created in the folder that holds `path`. */
typedef struct {
    const char *beside;
    struct fp4_mapping *blocks;
    int count;
} fp4_mapped_tempfile;

/* Returns zeroed memory, or NULL with *status set to FP4_ERR_MEMORY. If *status is already a
 * failure, it does nothing and returns NULL. */
void *fp4_tempfile_alloc(fp4_mapped_tempfile *tempfile, int64_t bytes, fp4_status *status,
                         fp4_error *err);

/* Drops the pages from the process's resident memory. Their contents stay in the files. */
void fp4_tempfile_evict(const fp4_mapped_tempfile *tempfile);

void fp4_tempfile_release(fp4_mapped_tempfile *tempfile);

#endif
