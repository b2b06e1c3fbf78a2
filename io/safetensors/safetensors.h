/* The header of a safetensors file, and the files that make up a checkpoint folder. A file is 8
 * bytes of length, that much JSON, and then the tensors' bytes: row-major and little-endian. */
#ifndef FP4_IO_SAFETENSORS_SAFETENSORS_H
#define FP4_IO_SAFETENSORS_SAFETENSORS_H

#include <sys/stat.h>

#include "io/dims.h"
#include "io/json.h"

typedef struct {
    char *name;
    char dtype[16]; /* as the file spells it: "BF16", "U8", "F8_E4M3" */
    fp4_dims dims;
    int64_t offset, bytes; /* from the start of the file, and within it */
} fp4_safetensor;

typedef struct {
    char *path;
    int fd;
    struct stat opened;
    fp4_safetensor *tensors; /* in the order of their data, which does not overlap */
    int count;
} fp4_safetensors;

/* Whether `path` is a regular file that begins as a safetensors file does. */
bool fp4_is_safetensors(const char *path);

/* Reads and checks the header. Close the file either way; so too a zeroed one. */
fp4_status fp4_safetensors_open(const char *path, fp4_safetensors *file, fp4_error *err);
void fp4_safetensors_close(fp4_safetensors *file);

/* `bytes` of a tensor's data, from its byte `first`, on any thread. It fails if the file has
 * changed since it was opened. */
fp4_status fp4_safetensors_read(const fp4_safetensors *file, const fp4_safetensor *tensor,
                                int64_t first, int64_t bytes, void *to, fp4_error *err);

/* Of one element; 0 for a type that is unknown here, whose tensors' sizes go unchecked. */
int fp4_dtype_bits(const char *dtype);

/* --- Writes a safetensors file whose tensors need never be in memory whole. */

/* Writes the header of an empty file, reserves its disk space, and gives each tensor, which has its
 * name, dtype, dims and bytes, the offset at which the caller is to write its data. */
fp4_status fp4_safetensors_begin(int fd, const char *path, fp4_safetensor *tensors, int count,
                                 fp4_error *err);

#endif
