#include "io/checkpoint/checkpoint.h"

#include <stdlib.h>

#include "io/text.h"
#include "quant/alloc.h"

static int by_name(const void *a, const void *b)
{
    return strverscmp(((const fp4_checkpoint_entry *)a)->tensor->name,
                      ((const fp4_checkpoint_entry *)b)->tensor->name);
}

/* Takes each tensor that it lists out of `weight_map`, so that those which no shard has remain. */
static void list_entries(fp4_checkpoint *all, json_t *weight_map)
{
    size_t count = 0;
    for (int f = 0; f < all->file_count; f++) count += all->files[f].count;
    all->entries = fp4_calloc(count, sizeof *all->entries);
    for (const fp4_safetensors *file = all->files; file < all->files + all->file_count; file++)
        for (const fp4_safetensor *own = file->tensors; own < file->tensors + file->count; own++) {
            const char *shard = json_string_value(json_object_get(weight_map, own->name));
            if (weight_map && (!shard || strcmp(shard, basename(file->path)) != 0)) continue;
            json_object_del(weight_map, own->name);
            all->entries[all->count++] = (fp4_checkpoint_entry){file, own};
        }
    qsort(all->entries, all->count, sizeof *all->entries, by_name);
    all->absent = json_copy(weight_map);
}

static fp4_status open_files(fp4_checkpoint *all, const fp4_shards *shards, fp4_error *err)
{
    all->files = fp4_calloc(shards->count, sizeof *all->files);
    all->file_count = shards->count;
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < shards->count; i++)
        status = fp4_safetensors_open(shards->paths[i], &all->files[i], err);
    if (!status) list_entries(all, shards->weight_map);
    return status;
}

fp4_status fp4_checkpoint_open(const char *path, fp4_checkpoint *checkpoint, fp4_error *err)
{
    struct stat about;
    *checkpoint = (fp4_checkpoint){0};
    if (stat(path, &about) != 0 || !S_ISDIR(about.st_mode))
        return open_files(checkpoint, &(fp4_shards){(char **)&path, 1}, err);
    char *config = fp4_text("%s/config.json", path);
    fp4_json_load(config, &checkpoint->config, &checkpoint->no_config);
    checkpoint->config_is_damaged = !checkpoint->config && lstat(config, &about) == 0;
    free(config);
    fp4_shards shards;
    fp4_status status = fp4_shards_list(path, &shards, err);
    if (!status) status = open_files(checkpoint, &shards, err);
    fp4_shards_free(&shards);
    return status;
}

void fp4_checkpoint_close(fp4_checkpoint *checkpoint)
{
    for (int i = 0; i < checkpoint->file_count; i++) fp4_safetensors_close(&checkpoint->files[i]);
    free(checkpoint->files);
    free(checkpoint->entries);
    json_decref(checkpoint->absent);
    json_decref(checkpoint->config);
    *checkpoint = (fp4_checkpoint){0};
}

const fp4_checkpoint_entry *fp4_checkpoint_find(const fp4_checkpoint *checkpoint, const char *name,
                                                const char *suffix)
{
    const fp4_safetensor wanted = {.name = fp4_text("%s%s", name, suffix)};
    const fp4_checkpoint_entry key = {.tensor = &wanted};
    const fp4_checkpoint_entry *found =
        bsearch(&key, checkpoint->entries, checkpoint->count, sizeof key, by_name);
    free(wanted.name);
    return found;
}

int fp4_checkpoint_range(const fp4_checkpoint *checkpoint, const char *prefix,
                         const fp4_checkpoint_entry **first)
{
    const fp4_checkpoint_entry *low = checkpoint->entries, *end = low + checkpoint->count;
    for (const fp4_checkpoint_entry *high = end; low < high;) {
        const fp4_checkpoint_entry *middle = low + (high - low) / 2;
        if (strverscmp(middle->tensor->name, prefix) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    *first = low;
    while (low < end && fp4_starts_with(low->tensor->name, prefix)) low++;
    return (int)(low - *first);
}

fp4_status fp4_checkpoint_check_present(const fp4_checkpoint *checkpoint, const char *prefix,
                                        fp4_error *err)
{
    const char *name;
    json_t *shard;
    json_object_foreach(checkpoint->absent, name, shard)
    {
        if (fp4_starts_with(name, prefix))
            return fp4_fail(err, FP4_ERR_INPUT,
                            "the index puts %s in %s, which lacks it; take both from one "
                            "checkpoint",
                            name, json_string_value(shard));
    }
    return FP4_OK;
}

json_t *fp4_quantization_config(const fp4_checkpoint *checkpoint)
{
    json_t *own = json_object_get(checkpoint->config, "quantization_config");
    if (!json_is_object(own))
        own = json_object_get(json_object_get(checkpoint->config, "text_config"),
                              "quantization_config");
    return json_is_object(own) ? own : NULL;
}

bool fp4_entry_has_type(const fp4_checkpoint_entry *entry, const char *dtype)
{
    return strcmp(entry->tensor->dtype, dtype) == 0;
}

bool fp4_entry_is_float(const fp4_checkpoint_entry *entry, fp4_stored *stored)
{
    static const struct {
        const char *dtype;
        fp4_stored stored;
    } types[] = {{"BF16", FP4_STORED_BF16}, {"F16", FP4_STORED_FP16}, {"F32", FP4_STORED_FP32},
                 {"F64", FP4_STORED_FP64},  {"U16", FP4_STORED_BITS}, {"I16", FP4_STORED_BITS}};
    for (int i = 0; i < FP4_COUNT(types); i++)
        if (fp4_entry_has_type(entry, types[i].dtype)) {
            *stored = types[i].stored;
            return true;
        }
    return false;
}

fp4_status fp4_entry_read_fp32(const fp4_checkpoint_entry *entry, int64_t first, int64_t count,
                               float *out, fp4_error *err)
{
    fp4_tensor typed = {0};
    fp4_entry_is_float(entry, &typed.stored);
    const int size = fp4_stored_size(typed.stored);
    void *raw = fp4_calloc(count, size);
    const fp4_status status =
        fp4_safetensors_read(entry->file, entry->tensor, first * size, count * size, raw, err);
    if (!status) fp4_stored_to_fp32(&typed, raw, count, out);
    free(raw);
    return status;
}
