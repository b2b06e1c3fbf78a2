/* Writes config.json with a quantization_config: compressed-tensors' scheme NVFP4, NVFP4A16, MXFP4
 * or MXFP4A16 for every linear module that `ignore` does not name. */
#include "io/export/export.h"

static json_t *operand_scheme(fp4_format format, bool input)
{
    const bool nv = format == FP4_NVFP4;
    const char *scale_type = nv ? "torch.float8_e4m3fn" : "torch.uint8";
    /* "local" means that block scales are found at run time, under a stored global scale. */
    json_t *dynamic = input && nv ? json_string("local") : json_boolean(input);
    return json_pack("{s:i, s:s, s:b, s:s, s:i, s:o, s:s}", "num_bits", 4, "type", "float",
                     "symmetric", true, "strategy", nv ? "tensor_group" : "group", "group_size",
                     fp4_block_size(format), "dynamic", dynamic, "scale_dtype", scale_type);
}

/* Lists every matrix that stays unquantized. A checkpoint does not say which matrices are linear
 * modules, but a loader passes over names in `ignore` that are not. */
static json_t *ignored_modules(const fp4_export *plan)
{
    json_t *names = json_array();
    for (int i = 0; i < plan->original_count; i++) {
        const fp4_original_tensor *original = &plan->originals[i];
        const int length = fp4_module_length(original->tensor);
        if (length > 0 && !original->packed)
            json_array_append_new(names, json_stringn(original->tensor->name, length));
    }
    /* A head that is tied to the embedding has no tensor of its own. */
    if (!fp4_export_find(plan, "lm_head.weight"))
        json_array_append_new(names, json_string("lm_head"));
    return names;
}

fp4_status fp4_export_write_config(const fp4_export *plan, const fp4_new_folder *folder,
                                   fp4_error *err)
{
    const char *format =
        plan->format == FP4_NVFP4 ? "nvfp4-pack-quantized" : "mxfp4-pack-quantized";
    json_t *group =
        json_pack("{s:[s], s:s, s:o, s:o}", "targets", "Linear", "format", format, "weights",
                  operand_scheme(plan->format, false), "input_activations",
                  plan->quantizes_inputs ? operand_scheme(plan->format, true) : json_null());
    json_t *scheme =
        json_pack("{s:s, s:s, s:s, s:{s:o}, s:o}", "quant_method", "compressed-tensors", "format",
                  format, "quantization_status", "compressed", "config_groups", "group_0", group,
                  "ignore", ignored_modules(plan));
    if (json_object_set_new(plan->config, "quantization_config", scheme)) fp4_no_memory();
    return fp4_folder_put_json(folder, "config.json", plan->config, err);
}
