#include <stdlib.h>

#include "io/checkpoint/checkpoint.h"
#include "io/text.h"
#include "quant/alloc.h"

enum { MAX_SHARDS = 10000 };

static void add(fp4_shards *shards, char *path)
{
    shards->paths = fp4_grow(shards->paths, shards->count, sizeof path);
    shards->paths[shards->count++] = path;
}

static fp4_status read_map(const char *folder, const char *index, json_t *seen, fp4_shards *shards,
                           fp4_error *err)
{
    const char *tensor;
    json_t *value;
    json_object_foreach(shards->weight_map, tensor, value)
    {
        const char *name = json_string_value(value);
        if (!name || strchr(name, '/'))
            return fp4_fail(err, FP4_ERR_INPUT,
                            "%s: weight_map gives %s no file of this folder; repair the index",
                            index, tensor);
        if (json_object_get(seen, name)) continue;
        if (shards->count == MAX_SHARDS)
            return fp4_fail(err, FP4_ERR_INPUT, "%s: it names more than %d files; join some", index,
                            MAX_SHARDS);
        json_object_set_new(seen, name, json_null());
        add(shards, fp4_text("%s/%s", folder, name));
    }
    if (shards->count == 0)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: it has no weight_map; download it again", index);
    qsort(shards->paths, shards->count, sizeof *shards->paths, fp4_compare_texts);
    return FP4_OK;
}

static fp4_status read_index(const char *folder, const char *index, fp4_shards *shards,
                             fp4_error *err)
{
    json_t *object, *seen = json_object();
    fp4_status status = fp4_json_load(index, &object, err);
    shards->weight_map = json_incref(json_object_get(object, "weight_map"));
    if (!status) status = read_map(folder, index, seen, shards, err);
    json_decref(seen);
    json_decref(object);
    return status;
}

/* A broken link counts, so that the later error names the file that was not downloaded. */
static bool exists(const char *path)
{
    struct stat about;
    return lstat(path, &about) == 0;
}

/* Tools that join a model's shards into one file often leave the old index behind. */
static bool is_superseded(const fp4_shards *shards, const char *single)
{
    for (int i = 0; i < shards->count; i++)
        if (exists(shards->paths[i])) return false;
    return exists(single);
}

fp4_status fp4_shards_list(const char *folder, fp4_shards *shards, fp4_error *err)
{
    char *single = fp4_text("%s/model.safetensors", folder);
    char *index = fp4_text("%s.index.json", single);
    *shards = (fp4_shards){0};
    fp4_status status =
        exists(index)
            ? read_index(folder, index, shards, err)
            : fp4_fail(err, FP4_ERR_INPUT,
                       "%s: it has no model.safetensors or model.safetensors.index.json; name a "
                       "checkpoint's folder (in a Hugging Face cache, one under snapshots/)",
                       folder);
    if (is_superseded(shards, single)) {
        fp4_shards_free(shards);
        add(shards, fp4_text("%s", single));
        status = FP4_OK;
    }
    free(index);
    free(single);
    return status;
}

void fp4_shards_free(fp4_shards *shards)
{
    for (int i = 0; i < shards->count; i++) free(shards->paths[i]);
    free(shards->paths);
    json_decref(shards->weight_map);
    *shards = (fp4_shards){0};
}
