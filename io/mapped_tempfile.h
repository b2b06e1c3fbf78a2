/* Host memory that lies in unnamed files, so that there may be more of it than the host has. */
#ifndef FP4_IO_MAPPED_TEMPFILE_H
#define FP4_IO_MAPPED_TEMPFILE_H

#include <stdint.h>

#include "quant/error.h"

/* Start one as {.beside = path}, of a file in the folder that it is to use. */
typedef struct {
    const char *beside;
    struct fp4_mapping *blocks;
    int count;
} fp4_mapped_tempfile;

/* Zeroed memory. Does nothing once *status is a failure; its own is FP4_ERR_MEMORY. */
void *fp4_tempfile_alloc(fp4_mapped_tempfile *tempfile, int64_t bytes, fp4_status *status,
                         fp4_error *err);

/* Leaves what was touched to the page cache, so that it does not count as the process's own. */
void fp4_tempfile_evict(const fp4_mapped_tempfile *tempfile);

void fp4_tempfile_release(fp4_mapped_tempfile *tempfile);

#endif
