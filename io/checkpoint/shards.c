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

static fp4_status read_map(const char *folder, const char *index, json_t *map, json_t *seen,
                           fp4_shards *shards, fp4_error *err)
{
    const char *tensor;
    json_t *value;
    json_object_foreach(map, tensor, value)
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

fp4_status fp4_shards_list(const char *folder, fp4_shards *shards, fp4_error *err)
{
    struct stat about;
    json_t *object = NULL, *seen = json_object();
    char *single = fp4_text("%s/model.safetensors", folder);
    char *index = fp4_text("%s.index.json", single);
    fp4_status status = FP4_OK;
    *shards = (fp4_shards){0};
    /* lstat() accepts a broken link, so that the later error names the file that was not
     * downloaded. */
    if (lstat(single, &about) == 0)
        add(shards, fp4_text("%s", single));
    else if (lstat(index, &about) != 0)
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "%s: it has no model.safetensors or model.safetensors.index.json; name "
                          "a checkpoint's folder (in a Hugging Face cache, one under snapshots/)",
                          folder);
    else
        status = fp4_json_load(index, &object, err);
    if (object)
        status = read_map(folder, index, json_object_get(object, "weight_map"), seen, shards, err);
    json_decref(seen);
    json_decref(object);
    free(index);
    free(single);
    return status;
}

void fp4_shards_free(fp4_shards *shards)
{
    for (int i = 0; i < shards->count; i++) free(shards->paths[i]);
    free(shards->paths);
    *shards = (fp4_shards){0};
}
