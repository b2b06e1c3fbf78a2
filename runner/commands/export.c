#include "io/export/export.h"

#include <math.h>

#include "runner/commands/command.h"
#include "runner/record/judge.h"

static fp4_status read_limit(const char *text, double *limit, fp4_error *err)
{
    if (!text) return FP4_OK;
    char *end;
    *limit = strtod(text, &end);
    if (end != text && !*end && isfinite(*limit)) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "--min-sqnr %s: give a number of dB, such as 15", text);
}

static void say_too_large(const char *path, int64_t bytes)
{
    fp4_say("%s has %s and is left behind; copy it if the model needs it", path,
            fp4_format_bytes((double)bytes).text);
}

static void print_summary(const fp4_export *plan, const char *path)
{
    const char *input_recipe = plan->layers[0]->input_recipe;
    for (int i = 0; i < plan->spared_count; i++)
        fp4_say("%s stays unquantized: %.2f dB", plan->spared[i]->layer,
                plan->spared[i]->metrics.sqnr_db);
    if (plan->split_scales > 0)
        fp4_say("warning: %s of gate and up have two tensor scales, and vLLM wants one; for vLLM, "
                "export a recipe with shared_scale = true",
                fp4_format_count(plan->split_scales, "pair").text);
    if (plan->expert_count > 0 && plan->format == FP4_NVFP4)
        fp4_say("warning: transformers 5.27 drops the global scales of experts without an error; "
                "use another loader, or export MXFP4");
    if (plan->expert_count > 0 && plan->spared_count > 0)
        fp4_say("warning: transformers 5.27 loads experts only if those of every layer are "
                "quantized; use another loader, or leave out --min-sqnr");
    if (!fp4_loader_matches_recipe(input_recipe))
        fp4_say("warning: a loader quantizes inputs by its own plain rule, not by %s, so its "
                "errors will differ from the result's",
                input_recipe);
    fp4_say("wrote %s: %s of %s in %s %s, and %s of tensors in all", path,
            fp4_format_count(plan->weight_count, "weight").text,
            fp4_format_count(plan->layer_count, "layer").text,
            plan->format == FP4_NVFP4 ? "NVFP4" : "MXFP4",
            plan->quantizes_inputs ? "W4A4" : "W4A16", fp4_format_bytes((double)plan->bytes).text);
}

fp4_exit fp4_command_export(const fp4_command_line *arguments)
{
    const char *const *operands = arguments->operands.items;
    fp4_export plan = {.result_path = operands[0],
                       .checkpoint_path = operands[1],
                       .recipe = arguments->recipe,
                       .min_sqnr_db = NAN,
                       .on_file_too_large = say_too_large};
    fp4_error err;
    fp4_status status = read_limit(arguments->min_sqnr, &plan.min_sqnr_db, &err);
    if (!status) status = fp4_export_run(&plan, operands[2], &err);
    if (!status) fp4_warn_of_versions(&plan.result);
    if (!status) print_summary(&plan, operands[2]);
    fp4_export_free(&plan);

    return fp4_print_if_error(status, &err);
}
