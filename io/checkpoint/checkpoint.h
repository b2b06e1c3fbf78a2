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
    json_t *absent; /* the part of the index's weight_map that names tensors which a shard lacks */
    /* A folder's config.json. Plain tensors can be read without it, so that its absence is no
     * failure until someone needs it: then `no_config` says why there is none. */
    json_t *config;
    fp4_error no_config;
    bool config_is_damaged;
} fp4_checkpoint;

typedef struct {
    char **paths; /* FOLDER/NAME, sorted */
    int count;
    json_t *weight_map; /* the file of each tensor; NULL if there is one file and no index */
} fp4_shards;

/* Lists a checkpoint folder's files: the shards that its model.safetensors.index.json names, or
 * else its model.safetensors. The caller frees `shards` whatever the status. */
fp4_status fp4_shards_list(const char *folder, fp4_shards *shards, fp4_error *err);
void fp4_shards_free(fp4_shards *shards);

/* Opens one safetensors file, or all shards of a folder. Where there is an index, a shard's tensor
 * is an entry only if the index puts it there. The caller closes the checkpoint whatever the
 * status. */
fp4_status fp4_checkpoint_open(const char *path, fp4_checkpoint *checkpoint, fp4_error *err);
void fp4_checkpoint_close(fp4_checkpoint *checkpoint);

/* Finds the tensor whose name is `name` followed by `suffix`. Returns NULL if there is none. */
const fp4_checkpoint_entry *fp4_checkpoint_find(const fp4_checkpoint *checkpoint, const char *name,
                                                const char *suffix);

/* Counts the entries whose names begin with `prefix`, which must not end in a digit. They are
 * neighbours, from *first on. */
int fp4_checkpoint_range(const fp4_checkpoint *checkpoint, const char *prefix,
                         const fp4_checkpoint_entry **first);

/* Fails if the index names a tensor that begins with `prefix`, and its shard lacks it. */
fp4_status fp4_checkpoint_check_present(const fp4_checkpoint *checkpoint, const char *prefix,
                                        fp4_error *err);

/* The `quantization_config` of config.json, or NULL. */
json_t *fp4_quantization_config(const fp4_checkpoint *checkpoint);

bool fp4_entry_has_type(const fp4_checkpoint_entry *entry, const char *dtype);

/* Whether the entry's dtype can be read as floats. If so, sets *stored to that type. */
bool fp4_entry_is_float(const fp4_checkpoint_entry *entry, fp4_stored *stored);

/* Reads `count` elements, starting at `first`, of an entry for which fp4_entry_is_float() holds. */
fp4_status fp4_entry_read_fp32(const fp4_checkpoint_entry *entry, int64_t first, int64_t count,
                               float *out, fp4_error *err);

/* Opens a checkpoint as a tensor source. On FP4_OK the caller closes *source. */
fp4_status fp4_checkpoint_source(const char *path, fp4_source **source, fp4_error *err);

/* As fp4_checkpoint_source(), for a model: a folder that has a config.json. The caller closes
 * *source, if that has been set, whatever the status. */
fp4_status fp4_model_source(const char *folder, fp4_source **source, fp4_error *err);

/* The checkpoint behind a source that one of these opened, and NULL for any other. */
const fp4_checkpoint *fp4_checkpoint_of(const fp4_source *source);

#endif
