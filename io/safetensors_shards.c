#include <errno.h>
#include <stdlib.h>

#include "io/safetensors.h"
#include "quant/alloc.h"

fp4_status fp4_json_load(const char *path, json_t **object, fp4_error *err)
{
    struct stat about;
    json_error_t why;
    *object = NULL;
    if (stat(path, &about) != 0)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: %s; download the whole checkpoint", path,
                        strerror(errno));
    if (!S_ISREG(about.st_mode))
        return fp4_fail(err, FP4_ERR_INPUT, "%s: not a regular file; download it again", path);
    json_t *loaded = json_load_file(path, 0, &why);
    if (!loaded)
        return fp4_fail(err, FP4_ERR_INPUT, "%s:%d: %s; repair it, or download it again", path,
                        why.line > 0 ? why.line : 1, why.text);
    if (json_is_object(loaded)) {
        *object = loaded;
        return FP4_OK;
    }
    json_decref(loaded);
    return fp4_fail(err, FP4_ERR_INPUT, "%s: it holds no JSON object; download it again", path);
}

/* Takes `path` over. */
static void add_once(fp4_shards *shards, char *path)
{
    for (int i = shards->count - 1; i >= 0; i--)
        if (strcmp(shards->paths[i], path) == 0) {
            free(path);
            return;
        }
    shards->paths = fp4_grow(shards->paths, shards->count, sizeof path);
    shards->paths[shards->count++] = path;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static fp4_status read_map(const char *folder, const char *index, json_t *map, fp4_shards *shards,
                           fp4_error *err)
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
        add_once(shards, fp4_text("%s/%s", folder, name));
    }
    if (shards->count == 0)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: it has no weight_map; download it again", index);
    qsort(shards->paths, shards->count, sizeof *shards->paths, by_text);
    return FP4_OK;
}

fp4_status fp4_shards_list(const char *folder, fp4_shards *shards, fp4_error *err)
{
    struct stat about;
    json_t *object = NULL;
    char *single = fp4_text("%s/model.safetensors", folder);
    char *index = fp4_text("%s.index.json", single);
    fp4_status status = FP4_OK;
    *shards = (fp4_shards){0};
    /* lstat(), so that a link whose download is missing gets named. */
    if (lstat(single, &about) == 0)
        add_once(shards, fp4_text("%s", single));
    else if (lstat(index, &about) != 0)
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "%s: it has no model.safetensors or model.safetensors.index.json; name "
                          "a checkpoint's folder (in a Hugging Face cache, one under snapshots/)",
                          folder);
    else
        status = fp4_json_load(index, &object, err);
    if (object)
        status = read_map(folder, index, json_object_get(object, "weight_map"), shards, err);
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
