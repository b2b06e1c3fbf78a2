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

/* Such as "60 weights in NVFP4 W4A4, 90 weights in FP8 W8A8". The caller frees the text. */
static char *count_by_scheme(const fp4_export *plan)
{
    char *text;
    size_t size;
    FILE *out = fp4_open_text(&text, &size);
    bool *counted = fp4_calloc(plan->module_count, sizeof *counted);
    for (int i = 0, schemes = 0; i < plan->module_count; i++) {
        if (counted[i] || !plan->modules[i].layer) continue;
        const fp4_scheme_text name = fp4_scheme_name(&plan->modules[i].layer->scheme);
        int count = 0;
        for (int j = i; j < plan->module_count; j++) {
            const fp4_export_layer *layer = plan->modules[j].layer;
            if (layer && strcmp(fp4_scheme_name(&layer->scheme).text, name.text) == 0)
                count += counted[j] = true;
        }
        fprintf(out, "%s%s in %s", schemes++ ? ", " : "", fp4_format_count(count, "weight").text,
                name.text);
    }
    free(counted);
    fp4_close_text(out);
    return text;
}

static void print_summary(const fp4_export *plan, const char *path)
{
    for (int i = 0; i < plan->note_count; i++) fp4_say("%s", plan->notes[i]);
    char *counts = count_by_scheme(plan);
    fp4_say("wrote %s: %s, and %s of tensors in all", path, counts,
            fp4_format_bytes((double)plan->bytes).text);
    free(counts);
}

fp4_exit fp4_command_export(const fp4_command_line *arguments)
{
    const char *const *operands = arguments->operands.items;
    fp4_export plan = {.checkpoint_path = operands[1],
                       .choices = arguments->recipes.items,
                       .choice_count = arguments->recipes.count,
                       .min_sqnr_db = NAN,
                       .separate = arguments->separate};
    fp4_error err;
    fp4_status status = read_limit(arguments->min_sqnr, &plan.min_sqnr_db, &err);
    if (!status) status = fp4_export_run(&plan, operands[0], operands[2], &err);
    if (!status) fp4_warn_of_versions(&plan.result);
    if (!status) print_summary(&plan, operands[2]);
    fp4_export_free(&plan);

    return fp4_print_if_error(status, &err);
}
