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
    fp4_checkpoint_entry *entries; /* by name, with 10 after 9 */
    int file_count, count;
} fp4_checkpoint;

typedef struct {
    char **paths; /* FOLDER/NAME, sorted */
    int count;
} fp4_shards;

/* A folder's model.safetensors, or else the files that its model.safetensors.index.json names.
 * Free them either way. */
fp4_status fp4_shards_list(const char *folder, fp4_shards *shards, fp4_error *err);
void fp4_shards_free(fp4_shards *shards);

/* Close it either way. */
fp4_status fp4_checkpoint_open(const char *path, fp4_checkpoint *checkpoint, fp4_error *err);
void fp4_checkpoint_close(fp4_checkpoint *checkpoint);

/* The tensor whose name is `name` and then `suffix`, or NULL. */
const fp4_checkpoint_entry *fp4_checkpoint_find(const fp4_checkpoint *checkpoint, const char *name,
                                                const char *suffix);

/* What the type of an entry is taken for. False unless it can be rounded to bf16. */
bool fp4_entry_is_float(const fp4_checkpoint_entry *entry, fp4_stored *stored);

/* All of an entry of such a type. */
fp4_status fp4_entry_read_fp32(const fp4_checkpoint_entry *entry, float *out, fp4_error *err);

/* On FP4_OK the caller closes *source. */
fp4_status fp4_checkpoint_source(const char *path, fp4_source **source, fp4_error *err);

/* What a source from that call reads. */
const fp4_checkpoint *fp4_checkpoint_of(const fp4_source *source);

#endif
