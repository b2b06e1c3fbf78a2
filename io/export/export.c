#include "io/export/export.h"

#include <string.h>

static fp4_status write_folder(fp4_export *plan, const char *path, fp4_error *err)
{
    fp4_new_folder folder;
    fp4_status status = fp4_folder_begin(path, &folder, err);
    if (!status) status = fp4_export_copy_small_files(plan, &folder, err);
    if (!status) status = fp4_export_write_config(plan, &folder, err);
    if (!status) status = fp4_export_write_shards(plan, &folder, err);
    return fp4_folder_end(&folder, status, err);
}

fp4_status fp4_export_run(fp4_export *plan, const char *path, fp4_error *err)
{
    fp4_status status = fp4_export_choose_layers(plan, err);
    if (!status) status = fp4_export_open_checkpoint(plan, err);
    if (!status) status = fp4_export_match_weights(plan, err);
    return status ? status : write_folder(plan, path, err);
}

void fp4_export_free(fp4_export *plan)
{
    fp4_results_free(&plan->result);
    for (int i = 0; i < plan->shard_count; i++) fp4_safetensors_close(&plan->shards[i]);
    json_decref(plan->config);
    fp4_arena_free(&plan->arena);
}

bool fp4_loader_matches_recipe(const char *recipe)
{
    static const char *const alike[] = {"",
                                        "none",
                                        "nvfp4",
                                        "nvfp4-torchao",
                                        "nvfp4-transformer-engine",
                                        "nvfp4-compressed-tensors",
                                        "mxfp4",
                                        "mxfp4-compressed-tensors"};
    for (int i = 0; i < FP4_COUNT(alike); i++)
        if (strcmp(recipe, alike[i]) == 0) return true;
    return false;
}
