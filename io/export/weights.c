/* Matches each saved weight with the checkpoint's tensor that it came from. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "io/export/export.h"
#include "io/nearest.h"

/* NVFP4's largest code times its largest block scale. */
#define NVFP4_RANGE (6.0f * 448.0f)

/* In place of a group's number, for an operand that is one tensor. */
enum { WHOLE = -1 };

/* 1 / tensor_scale may be an ulp away from the number that the recipe started with, so first try to
 * recover that number. It is either a bf16, in compressed-tensors' own recipe, or a whole-numbered
 * range divided by the maximum. */
float fp4_global_scale(float tensor_scale, float amax)
{
    const float inverse = 1 / tensor_scale, narrow = fp4_from_bf16(fp4_to_bf16(inverse));
    if (1 / narrow == tensor_scale) return narrow;
    const float range = rintf(amax / tensor_scale), direct = range / amax;
    return amax / range == tensor_scale || 1 / direct == tensor_scale ? direct : inverse;
}

static fp4_status not_found(const fp4_export *plan, const char *name, fp4_error *err)
{
    fp4_nearest nearest = {.wanted = name};
    for (int i = 0; i < plan->original_count; i++)
        fp4_nearest_offer(&nearest, plan->originals[i].tensor->name);
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s has no tensor %s (the nearest is %s); name the checkpoint that was "
                    "studied, with a job that reads its weights from that folder",
                    plan->checkpoint_path, name, nearest.best);
}

/* Loaders unpack only Linear modules, and would fill any other packed module with random values. A
 * checkpoint does not record module types, so this goes by well-known names. */
static bool is_not_linear(const fp4_export *plan, const char *name)
{
    static const char *const marks[] = {"embed",         "wte.",     "wpe.",
                                        "shared.weight", ".router.", ".gate.weight"};
    for (int i = 0; i < FP4_COUNT(marks); i++)
        if (strstr(name, marks[i])) return true;
    return strstr(name, "lm_head.") &&
           json_is_true(json_object_get(plan->config, "tie_word_embeddings"));
}

static fp4_status check_fit(const fp4_saved_operand *saved, const fp4_safetensor *tensor,
                            fp4_error *err)
{
    const int block = fp4_block_size(saved->format);
    if (!fp4_module_length(tensor))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s %s is not a linear module's [N, K] weight, which is all that the "
                        "format holds; save the model with a MODULE.weight for each expert and "
                        "projection, or drop the layer from the job",
                        tensor->name, fp4_dims_format(&tensor->dims).text);
    if (saved->dims.rank != 2 || saved->dims.size[0] != tensor->dims.size[0] ||
        saved->dims.size[1] != tensor->dims.size[1])
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it is %s, but %s is %s: fused, transposed, or another model's; name the "
                        "checkpoint that was studied, or run the tensor as a gemm's `weight`",
                        fp4_dims_format(&saved->dims).text, tensor->name,
                        fp4_dims_format(&tensor->dims).text);
    if (saved->dims.size[1] % block != 0 || fp4_dims_count(&saved->dims) == 0)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s is %s, and the format needs K to be a whole number of blocks of %d; "
                        "drop the layer from the job",
                        tensor->name, fp4_dims_format(&tensor->dims).text, block);
    if (strcmp(tensor->dtype, "BF16") && strcmp(tensor->dtype, "F16") &&
        strcmp(tensor->dtype, "F32"))
        return fp4_fail(err, FP4_ERR_INPUT, "%s is %s; save the model in bf16, fp16 or fp32",
                        tensor->name, tensor->dtype);
    const float global = fp4_global_scale(saved->tensor_scale, saved->amax);
    if (!(global > 0 && global <= FLT_MAX))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s has the tensor scale %g, whose inverse does not fit in fp32; export "
                        "MXFP4, or drop the layer from the job",
                        tensor->name, saved->tensor_scale);
    return FP4_OK;
}

static fp4_status set_input_scale(fp4_packed_weight *weight, float amax, bool is_middle,
                                  fp4_error *err)
{
    if (isnan(amax))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it lacks the maximum of %s's input; run the job again with --fresh",
                        weight->module);
    weight->input_global_scale = NVFP4_RANGE / amax;
    if (weight->input_global_scale <= FLT_MAX) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "no input but zeros reached %s, so it has no input scale; capture more tokens, "
                    "%sor export a recipe with inputs = \"none\"",
                    weight->module, is_middle ? "" : "give `input_amax`, ");
}

static fp4_status match(fp4_export *plan, fp4_packed_weight *weight, fp4_error *err)
{
    const char *colon = strchr(weight->saved.source, ':');
    const char *name = colon ? colon + 1 : weight->saved.source;
    fp4_original_tensor *original = fp4_export_find(plan, name);
    if (!original) return not_found(plan, name, err);
    if (is_not_linear(plan, name))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s is an embedding, a tied head or a router, which loaders do not unpack; "
                        "drop the layer from the job",
                        name);
    const fp4_status status = check_fit(&weight->saved, original->tensor, err);
    if (status) return status;
    if (original->packed)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s is a weight of layer %s too; run a job that has it once", name,
                        original->packed->row->layer);
    weight->module =
        fp4_arena_keep(&plan->arena, fp4_text("%.*s", fp4_module_length(original->tensor), name));
    original->packed = weight;
    plan->weight_count++;
    plan->expert_count += strstr(name, ".experts.") != NULL;
    return FP4_OK;
}

static const char *operand_path(fp4_export *plan, const fp4_result_row *row, const char *role,
                                int64_t group)
{
    const char *whole = fp4_arena_keep(
        &plan->arena, fp4_text("/quantized/%s/%s/%s", row->layer, row->recipe, role));
    return group == WHOLE ? whole
                          : fp4_arena_keep(&plan->arena, fp4_text("%s/%" PRId64, whole, group));
}

/* Reads a saved scalar, such as "amax", of the group's own operand if it has one, and otherwise of
 * the layer's. Returns NaN if the result lacks it. */
static float operand_number(fp4_export *plan, const fp4_result_row *row, const char *role,
                            int64_t group, const char *name)
{
    const char *operand = operand_path(plan, row, role, group);
    if (!fp4_reader_has(&plan->result.reader, operand))
        operand = operand_path(plan, row, role, WHOLE);
    char *path = fp4_text("%s/%s", operand, name);
    const float number = fp4_saved_number(&plan->result.reader, path, fp4_max(group, 0));
    free(path);
    return number;
}

/* Refuses an input scale that was measured on random data, since it would clip the real inputs or
 * waste their range. */
static fp4_status check_real_input(fp4_export *plan, const fp4_result_row *row, int64_t group,
                                   fp4_error *err)
{
    const char *path = operand_path(plan, row, "input", group);
    if (!fp4_reader_has(&plan->result.reader, path)) path = operand_path(plan, row, "input", WHOLE);
    fp4_saved_operand input = {0};
    const fp4_status status = fp4_saved_describe(&plan->result.reader, path, &input, err);
    fp4_arena_keep(&plan->arena, input.path);
    fp4_arena_keep(&plan->arena, input.source);
    if (status || strncmp(input.source, "random:", strlen("random:")) != 0) return status;
    return fp4_fail(err, FP4_ERR_INPUT,
                    "its input scale would come from %s; run on captured activations, or export "
                    "MXFP4 or a recipe with inputs = \"none\"",
                    input.source);
}

static fp4_status add_weight(fp4_export *plan, const fp4_result_row *row, const char *role,
                             int64_t group, fp4_error *err)
{
    fp4_packed_weight *weight = fp4_arena_array(&plan->arena, 1, sizeof *weight);
    const char *path = operand_path(plan, row, role, group);
    const bool is_down = strcmp(role, "down") == 0;
    const bool needs_scale = plan->quantizes_inputs && plan->format == FP4_NVFP4;
    fp4_status status = fp4_saved_describe(&plan->result.reader, path, &weight->saved, err);
    fp4_arena_keep(&plan->arena, weight->saved.path);
    fp4_arena_keep(&plan->arena, weight->saved.source);
    if (status) return status;
    weight->row = row;
    status = match(plan, weight, err);
    if (!status && needs_scale && (is_down || isnan(row->input_amax)))
        status = check_real_input(plan, row, group, err);
    if (!status && needs_scale)
        status = set_input_scale(
            weight, operand_number(plan, row, is_down ? "middle" : "input", group, "amax"), is_down,
            err);
    if (strcmp(role, "up") == 0)
        plan->split_scales +=
            operand_number(plan, row, "gate", group, "tensor_scale") != weight->saved.tensor_scale;
    if (status) fp4_error_prefix(err, "%s: %s", plan->result_path, path);
    return status;
}

static fp4_status add_operand(fp4_export *plan, const fp4_result_row *row, const char *role,
                              fp4_error *err)
{
    if (!fp4_reader_has(&plan->result.reader, operand_path(plan, row, role, WHOLE))) return FP4_OK;
    if (!fp4_reader_has(&plan->result.reader, operand_path(plan, row, role, 0)))
        return add_weight(plan, row, role, WHOLE, err);
    fp4_status status = FP4_OK;
    for (int64_t g = 0; !status && g < row->groups; g++)
        status = add_weight(plan, row, role, g, err);
    return status;
}

fp4_status fp4_export_match_weights(fp4_export *plan, fp4_error *err)
{
    static const char *const roles[] = {"weight", "gate", "up", "down"};
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < plan->layer_count; i++) {
        const int before = plan->weight_count;
        for (int r = 0; !status && r < FP4_COUNT(roles); r++)
            status = add_operand(plan, plan->layers[i], roles[r], err);
        if (!status && plan->weight_count == before)
            return fp4_fail(err, FP4_ERR_INPUT,
                            "%s: layer %s has no saved weights; run the job again with "
                            "--fresh --set 'save=[\"quantized\"]'",
                            plan->result_path, plan->layers[i]->layer);
    }
    return status;
}
