/* Reads and writes safetensors files. A file is an 8-byte length, a JSON header of that length, and
 * then the tensors' bytes, row-major and little-endian. */
#ifndef FP4_IO_SAFETENSORS_SAFETENSORS_H
#define FP4_IO_SAFETENSORS_SAFETENSORS_H

#include <sys/stat.h>

#include "io/dims.h"
#include "io/json.h"

typedef struct {
    char *name;
    char dtype[16]; /* as the file spells it: "BF16", "U8", "F8_E4M3" */
    fp4_dims dims;
    int64_t offset, bytes; /* `offset` counts from the start of the file */
} fp4_safetensor;

typedef struct {
    char *path;
    int fd;
    struct stat opened;
    fp4_safetensor *tensors; /* in the order of their data, which does not overlap */
    int count;
    json_t *metadata; /* the header's __metadata__, or NULL */
} fp4_safetensors;

/* Whether `path` is a regular file that begins as a safetensors file does. */
bool fp4_is_safetensors(const char *path);

/* Reads and checks the header. The caller closes the file whatever the status. Closing a zeroed
 * file does nothing. */
fp4_status fp4_safetensors_open(const char *path, fp4_safetensors *file, fp4_error *err);
void fp4_safetensors_close(fp4_safetensors *file);

/* Reads `bytes` of a tensor's data, starting at its byte `first`. Any thread may call it. It fails
 * if the file has changed since it was opened. */
fp4_status fp4_safetensors_read(const fp4_safetensors *file, const fp4_safetensor *tensor,
                                int64_t first, int64_t bytes, void *to, fp4_error *err);

/* The bits in one element. Returns 0 for an unknown dtype, whose tensors' sizes go unchecked. */
int fp4_dtype_bits(const char *dtype);

/* Starts a new file, so that its tensors can be written piece by piece: writes the header and
 * reserves the disk space. The caller gives each tensor's name, dtype, dims and bytes, and this
 * sets the `offset` at which the caller then writes its data. */
fp4_status fp4_safetensors_begin(int fd, const char *path, fp4_safetensor *tensors, int count,
                                 fp4_error *err);

#endif
