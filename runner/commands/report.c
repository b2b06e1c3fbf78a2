#include "runner/report/report.h"
#include "runner/commands/command.h"
#include "runner/record/judge.h"

static fp4_status check_flags(const fp4_command_line *arguments, fp4_error *err)
{
    const fp4_selection *selection = &arguments->selection;
    if (arguments->json + arguments->csv + (arguments->html != NULL) > 1)
        return fp4_fail(err, FP4_ERR_INPUT, "report: give only one of --json, --csv and --html");
    if (arguments->html && (selection->worst || selection->sort || selection->by_expert))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "report: --html takes no --worst, --sort or --by-expert, since the page "
                        "ranks layers and experts itself; narrow it with --only or --recipe");
    return FP4_OK;
}

static fp4_status show(const fp4_view *view, const fp4_command_line *arguments, fp4_error *err)
{
    const char *path = arguments->operands.items[0];
    if (arguments->html) {
        const fp4_status status = fp4_write_page(view, basename(path), arguments->html, err);
        if (!status) fp4_say("wrote %s", arguments->html);
        return status;
    }
    if (view->worst && view->count == 0)
        fp4_say("%s: no row has an SQNR to rank by; it takes a finished item with `accuracy`",
                path);
    if (arguments->json)
        fp4_print_json(view);
    else if (arguments->csv)
        fp4_print_csv(view);
    else
        fp4_print_view(view);
    return FP4_OK;
}

/* Whether the saved tensors of all the view's items match their checksums. */
static bool verify(const fp4_view *view, const fp4_result_reader *reader)
{
    double bytes = 0;
    int64_t damaged = 0;
    for (const fp4_line *item = view->items; item < view->items + view->item_count; item++) {
        fp4_error err;
        damaged += fp4_print_if_error(fp4_verify_row(reader, item->row, &bytes, &err), &err) != 0;
    }
    if (damaged)
        fp4_say("%s damaged; `fp4run run --verify` redoes that",
                fp4_format_count(damaged, "item").text);
    else
        fp4_say("verified %s of tensors", fp4_format_bytes(bytes).text);
    return damaged == 0;
}

fp4_exit fp4_command_report(const fp4_command_line *arguments)
{
    const char *path = arguments->operands.items[0];
    fp4_selection selection = arguments->selection;
    selection.layers = arguments->job.only;
    const bool needs_groups = selection.by_expert || selection.worst || arguments->html;
    fp4_results results = {0};
    fp4_view view = {0};
    fp4_error err;
    fp4_status status = check_flags(arguments, &err);
    if (!status) status = fp4_results_load(path, needs_groups, &results, &err);
    if (!status) status = fp4_view_make(&view, &results, path, &selection, &err);
    if (!status) status = show(&view, arguments, &err);
    fflush(stdout); /* so that warnings come after the table */
    fp4_exit result = status ? fp4_print_if_error(status, &err) : fp4_judge_result(&results);
    if (!status && !arguments->status) result = FP4_EXIT_DONE;
    if (!status && arguments->verify && !verify(&view, &results.reader) && !result)
        result = FP4_EXIT_FAILED;
    fp4_view_free(&view);
    fp4_results_free(&results);
    return result;
}
