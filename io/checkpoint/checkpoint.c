#include "io/checkpoint/checkpoint.h"

#include <stdlib.h>

#include "quant/alloc.h"

static int by_name(const void *a, const void *b)
{
    return strverscmp(((const fp4_checkpoint_entry *)a)->tensor->name,
                      ((const fp4_checkpoint_entry *)b)->tensor->name);
}

static fp4_status list_entries(fp4_checkpoint *all, fp4_error *err)
{
    size_t count = 0;
    for (int f = 0; f < all->file_count; f++) count += all->files[f].count;
    all->entries = fp4_calloc(count, sizeof *all->entries);
    for (const fp4_safetensors *file = all->files; file < all->files + all->file_count; file++)
        for (int t = 0; t < file->count; t++)
            all->entries[all->count++] = (fp4_checkpoint_entry){file, &file->tensors[t]};
    qsort(all->entries, all->count, sizeof *all->entries, by_name);
    for (const fp4_checkpoint_entry *a = all->entries; a + 1 < all->entries + all->count; a++)
        if (by_name(a, a + 1) == 0)
            return fp4_fail(err, FP4_ERR_INPUT,
                            "%s: tensor %s is in %s too; take all shards from one checkpoint",
                            a->file->path, a->tensor->name, a[1].file->path);
    return FP4_OK;
}

static fp4_status open_files(fp4_checkpoint *all, const char *const *paths, int count,
                             fp4_error *err)
{
    all->files = fp4_calloc(count, sizeof *all->files);
    all->file_count = count;
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < count; i++)
        status = fp4_safetensors_open(paths[i], &all->files[i], err);
    return status ? status : list_entries(all, err);
}

fp4_status fp4_checkpoint_open(const char *path, fp4_checkpoint *checkpoint, fp4_error *err)
{
    struct stat about;
    *checkpoint = (fp4_checkpoint){0};
    if (stat(path, &about) != 0 || !S_ISDIR(about.st_mode))
        return open_files(checkpoint, &path, 1, err);
    fp4_shards shards;
    fp4_status status = fp4_shards_list(path, &shards, err);
    if (!status)
        status = open_files(checkpoint, (const char *const *)shards.paths, shards.count, err);
    fp4_shards_free(&shards);
    return status;
}

void fp4_checkpoint_close(fp4_checkpoint *checkpoint)
{
    for (int i = 0; i < checkpoint->file_count; i++) fp4_safetensors_close(&checkpoint->files[i]);
    free(checkpoint->files);
    free(checkpoint->entries);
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

bool fp4_entry_is_float(const fp4_checkpoint_entry *entry, fp4_stored *stored)
{
    static const struct {
        const char *dtype;
        fp4_stored stored;
    } types[] = {{"BF16", FP4_STORED_BF16}, {"F16", FP4_STORED_FP16}, {"F32", FP4_STORED_FP32},
                 {"F64", FP4_STORED_FP64},  {"U16", FP4_STORED_BITS}, {"I16", FP4_STORED_BITS}};
    for (int i = 0; i < FP4_COUNT(types); i++)
        if (strcmp(entry->tensor->dtype, types[i].dtype) == 0) {
            *stored = types[i].stored;
            return true;
        }
    return false;
}

fp4_status fp4_entry_read_fp32(const fp4_checkpoint_entry *entry, float *out, fp4_error *err)
{
    const fp4_safetensor *own = entry->tensor;
    fp4_tensor typed = {0};
    fp4_entry_is_float(entry, &typed.stored);
    void *raw = fp4_calloc(own->bytes, 1);
    const fp4_status status = fp4_safetensors_read(entry->file, own, 0, own->bytes, raw, err);
    if (!status) fp4_stored_to_fp32(&typed, raw, fp4_dims_count(&own->dims), out);
    free(raw);
    return status;
}
