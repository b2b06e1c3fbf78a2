/* The tensors of a safetensors file, or of a checkpoint folder's shards, by name. */
#ifndef FP4_IO_CHECKPOINT_CHECKPOINT_H
#define FP4_IO_CHECKPOINT_CHECKPOINT_H

#include "io/safetensors/safetensors.h"
#include "io/source.h"

typedef struct {
    const fp4_safetensors *file;
    const fp4_safetensor *tensor;
} fp4_checkpoint_entry;

typedef struct {
    fp4_safetensors *files;
    fp4_checkpoint_entry *entries; /* sorted by name, with numbers by value: 9 before 10 */
    int file_count, count;
} fp4_checkpoint;

typedef struct {
    char **paths; /* FOLDER/NAME, sorted */
    int count;
} fp4_shards;

/* Lists a checkpoint folder's files: its model.safetensors, or else the shards that its
 * model.safetensors.index.json names. The caller frees `shards` whatever the status. */
fp4_status fp4_shards_list(const char *folder, fp4_shards *shards, fp4_error *err);
void fp4_shards_free(fp4_shards *shards);

/* Opens one safetensors file, or all shards of a folder. The caller closes the checkpoint whatever
 * the status. */
fp4_status fp4_checkpoint_open(const char *path, fp4_checkpoint *checkpoint, fp4_error *err);
void fp4_checkpoint_close(fp4_checkpoint *checkpoint);

/* Finds the tensor whose name is `name` followed by `suffix`. Returns NULL if there is none. */
const fp4_checkpoint_entry *fp4_checkpoint_find(const fp4_checkpoint *checkpoint, const char *name,
                                                const char *suffix);

/* Whether the entry's dtype can be read as floats. If so, sets *stored to that type. */
bool fp4_entry_is_float(const fp4_checkpoint_entry *entry, fp4_stored *stored);

/* Reads a whole entry for which fp4_entry_is_float() is true. */
fp4_status fp4_entry_read_fp32(const fp4_checkpoint_entry *entry, float *out, fp4_error *err);

/* Opens a checkpoint as a tensor source. On FP4_OK the caller closes *source. */
fp4_status fp4_checkpoint_source(const char *path, fp4_source **source, fp4_error *err);

/* The checkpoint behind a source that fp4_checkpoint_source() opened. */
const fp4_checkpoint *fp4_checkpoint_of(const fp4_source *source);

#endif
