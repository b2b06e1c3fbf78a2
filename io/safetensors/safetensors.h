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

typedef struct {
    char **paths; /* FOLDER/NAME, sorted */
    int count;
} fp4_shards;

/* A folder's model.safetensors, or else the files that its model.safetensors.index.json names.
 * Free them either way. */
fp4_status fp4_shards_list(const char *folder, fp4_shards *shards, fp4_error *err);
void fp4_shards_free(fp4_shards *shards);

#endif
