/* Opens the checkpoint, and finds its tensors by name. */
#include "io/checkpoint/checkpoint.h"
#include "io/export/export.h"

static int by_name(const void *a, const void *b)
{
    return strcmp(((const fp4_original_tensor *)a)->tensor->name,
                  ((const fp4_original_tensor *)b)->tensor->name);
}

static fp4_status open_shards(fp4_export *plan, fp4_error *err)
{
    fp4_shards shards;
    fp4_status status = fp4_shards_list(plan->checkpoint_path, &shards, err);
    plan->shards = fp4_arena_array(&plan->arena, shards.count, sizeof *plan->shards);
    for (int i = 0; !status && i < shards.count; i++) {
        status = fp4_safetensors_open(shards.paths[i], &plan->shards[plan->shard_count++], err);
        plan->original_count += plan->shards[i].count;
    }
    fp4_shards_free(&shards);
    return status;
}

static fp4_status list_tensors(fp4_export *plan, fp4_error *err)
{
    fp4_original_tensor *all = fp4_arena_array(&plan->arena, plan->original_count, sizeof *all);
    fp4_original_tensor *next = plan->originals = all;
    for (const fp4_safetensors *file = plan->shards; file < plan->shards + plan->shard_count;
         file++)
        for (int i = 0; i < file->count; i++)
            *next++ = (fp4_original_tensor){.file = file, .tensor = &file->tensors[i]};
    qsort(all, plan->original_count, sizeof *all, by_name);
    for (int i = 1; i < plan->original_count; i++)
        if (by_name(&all[i - 1], &all[i]) == 0)
            return fp4_fail(err, FP4_ERR_INPUT, "%s is in both %s and %s; save the model again",
                            all[i].tensor->name, all[i - 1].file->path, all[i].file->path);
    return FP4_OK;
}

fp4_status fp4_export_open_checkpoint(fp4_export *plan, fp4_error *err)
{
    struct stat about;
    if (stat(plan->checkpoint_path, &about) != 0 || !S_ISDIR(about.st_mode))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: no such folder; name the one that holds the model's config.json and "
                        "safetensors files",
                        plan->checkpoint_path);
    const char *path =
        fp4_arena_keep(&plan->arena, fp4_text("%s/config.json", plan->checkpoint_path));
    fp4_status status = fp4_json_load(path, &plan->config, err);
    if (status) return status;
    if (json_is_object(json_object_get(plan->config, "quantization_config")))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: the model is quantized already; study and export its bf16 original",
                        path);
    status = open_shards(plan, err);
    return status ? status : list_tensors(plan, err);
}

fp4_original_tensor *fp4_export_find(const fp4_export *plan, const char *name)
{
    const fp4_safetensor tensor = {.name = (char *)name};
    const fp4_original_tensor key = {.tensor = &tensor};
    return bsearch(&key, plan->originals, plan->original_count, sizeof key, by_name);
}

int fp4_module_length(const fp4_safetensor *tensor)
{
    const char *dot = strrchr(tensor->name, '.');
    const bool linear = dot && strcmp(dot, ".weight") == 0 && tensor->dims.rank == 2;
    return linear ? (int)(dot - tensor->name) : 0;
}
