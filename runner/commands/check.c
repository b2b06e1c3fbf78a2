#include "runner/commands/command.h"
#include "runner/job/unused.h"
#include "runner/plan/foresee.h"
#include "runner/plan/item.h"
#include "runner/plan/plan.h"
#include "runner/run/pipeline.h"

static double saved_bytes(const fp4_job_plan *plan, const fp4_layer_plan *layer)
{
    double bytes = 0;
    for (int64_t item = layer->first_item; item < layer->first_item + layer->item_count; item++) {
        int count;
        fp4_dataset *datasets = fp4_item_datasets(&plan->items[item], &count);
        for (int i = 0; i < count; i++) bytes += (double)fp4_dataset_bytes(&datasets[i]);
        bytes += sizeof(fp4_result_row);
        free(datasets);
    }
    return bytes;
}

static void print_sizes(const fp4_job_plan *plan)
{
    double read = 0, saved = 0, memory = 0;
    for (const fp4_layer_plan *layer = plan->layers; layer < plan->layers + plan->layer_count;
         layer++) {
        read += fp4_layer_read_bytes(layer);
        saved += saved_bytes(plan, layer);
        memory = fmax(memory, fp4_layer_memory(layer));
    }
    printf("%s in %s%s\n", fp4_format_count(plan->item_count, "item").text,
           fp4_format_count(plan->layer_count, "layer").text,
           plan->job.replicated ? ", for each rank" : "");
    printf("input to read: %s\n", fp4_format_bytes(read).text);
    printf("rows that rank 0 holds: %s\n",
           fp4_format_bytes((double)plan->item_count * sizeof(fp4_result_row)).text);
    printf("output size: %s\n", fp4_format_bytes(saved).text);
    printf(
        "peak memory: about %s on a rank's device, and up to %d times that where there is room\n",
        fp4_format_bytes(memory).text, FP4_LAYERS_IN_FLIGHT);
    if (fp4_spreads_experts(plan)) puts("that is for one rank; more of them divide the experts");
}

/* Says what `export` would say under the choices in `wish`. */
static fp4_status foresee(const fp4_job_plan *plan, fp4_export wish, const char *label,
                          fp4_error *err)
{
    const fp4_status status = fp4_foresee_export(plan, &wish, err);
    for (int i = 0; !status && i < wish.note_count; i++) fp4_say("%s: %s", label, wish.notes[i]);
    if (status) fp4_error_prefix(err, "%s would be refused", label);
    fp4_export_free(&wish);
    return status;
}

/* A job that saves a checkpoint's quantized weights is likely meant for an export. */
static void warn_of_each_recipe(const fp4_job_plan *plan)
{
    json_t *seen = json_object();
    for (const fp4_item *item = plan->items; item < plan->items + plan->item_count; item++) {
        const char *const *name = &item->recipe->name;
        if (json_object_get(seen, *name) || item->recipe->weights->rule == FP4_RULE_NONE ||
            !fp4_exportable_folder(item->layer))
            continue;
        json_object_set_new_nocheck(seen, *name, json_null());
        char *label = fp4_text("export --recipe %s", *name);
        fp4_error err;
        if (foresee(plan, (fp4_export){.choices = name, .choice_count = 1}, label, &err))
            fp4_say("warning: %s", err.text);
        free(label);
    }
    json_decref(seen);
}

static fp4_status check_export(const fp4_job_plan *plan, const fp4_command_line *arguments,
                               fp4_error *err)
{
    const fp4_export wish = {.choices = arguments->recipes.items,
                             .choice_count = arguments->recipes.count,
                             .separate = arguments->separate};
    if (arguments->for_export || wish.choice_count || wish.separate)
        return foresee(plan, wish, "export", err);
    warn_of_each_recipe(plan);
    return FP4_OK;
}

fp4_exit fp4_command_check(const fp4_command_line *arguments)
{
    fp4_job_plan plan;
    fp4_error err;
    const bool sound = fp4_plan_job(&plan, &arguments->job);
    fp4_diagnostics_print(&plan.job.diagnostics);
    if (sound) fp4_warn_of_unused_settings(&plan.job);
    fp4_exit status = sound ? FP4_EXIT_DONE : FP4_EXIT_USAGE;
    if (plan.job.output && fp4_print_if_error(fp4_result_file_check(&plan, &err), &err))
        status = FP4_EXIT_USAGE;
    if (!status) status = fp4_print_if_error(check_export(&plan, arguments, &err), &err);
    if (!status) print_sizes(&plan);
    fp4_job_plan_free(&plan);
    return status;
}
