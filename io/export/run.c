/* Takes the steps of an export in their order. */
#include "io/export/steps.h"

/* FP8 can be decoded and quantized again. A model that is in 4 bits has nothing to gain. */
static fp4_status open_checkpoint(fp4_export *plan, fp4_error *err)
{
    const char *path = plan->checkpoint_path;
    if (fp4_model_source(path, &plan->source, err)) return FP4_ERR_INPUT;
    plan->checkpoint = fp4_checkpoint_of(plan->source);
    plan->family = fp4_family_of(plan->checkpoint->config);
    const json_t *quantized = fp4_quantization_config(plan->checkpoint);
    const char *method = json_string_value(json_object_get(quantized, "quant_method"));
    if (quantized && (!method || strcmp(method, "fp8") != 0))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s/config.json: the model is quantized already; study and export its "
                        "original, in bf16 or with the quant_method fp8",
                        path);
    if (fp4_family_has(plan->family, FP4_LIMITED))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: a job leaves out the `swiglu_limit` of a %s model, so no loader would "
                        "compute what it measured; serve the model as it is published",
                        path, plan->family->type);
    const fp4_status status = fp4_checkpoint_check_present(plan->checkpoint, "", err);
    if (status) fp4_error_prefix(err, "%s", path);
    return status;
}

fp4_status fp4_export_assess(fp4_export *plan, fp4_error *err)
{
    fp4_status status = open_checkpoint(plan, err);
    if (!status) status = fp4_export_claim_weights(plan, err);
    if (!status) status = fp4_export_unite_fates(plan, err);
    if (!status) status = fp4_export_list_modules(plan, err);
    if (!status) fp4_export_compare_blocks(plan);
    return status ? status : fp4_export_check_loaders(plan, err);
}

static fp4_status write_folder(fp4_export *plan, const char *path, fp4_error *err)
{
    fp4_new_folder folder;
    fp4_status status = fp4_folder_begin(path, &folder, err);
    if (!status) status = fp4_export_choose_scales(plan, err);
    if (!status) status = fp4_export_verify_source(plan, err);
    if (!status) status = fp4_export_copy_small_files(plan, &folder, err);
    if (!status) status = fp4_export_write_config(plan, &folder, err);
    if (!status) status = fp4_export_write_shards(plan, &folder, err);
    return fp4_folder_end(&folder, status, err);
}

fp4_status fp4_export_run(fp4_export *plan, const char *result_path, const char *path,
                          fp4_error *err)
{
    fp4_status status = fp4_results_load(result_path, false, &plan->result, err);
    if (!status) status = fp4_check_whole(&plan->result, err);
    if (status) return status;
    fp4_saved_limit_cache(&plan->result.reader);
    status = fp4_export_choose(plan, plan->result.rows, plan->result.count, err);
    if (!status) status = fp4_export_read_layers(plan, err);
    if (status) fp4_error_prefix(err, "%s", result_path);
    if (!status) status = fp4_export_assess(plan, err);
    return status ? status : write_folder(plan, path, err);
}

void fp4_export_free(fp4_export *plan)
{
    fp4_results_free(&plan->result);
    if (plan->source) plan->source->close(plan->source);
    free(plan->modules);
    free((void *)plan->notes);
    fp4_arena_free(&plan->arena);
}
