#include "io/input_files.h"
#include "io/uncached.h"
#include "kernels/tuning.h"
#include "runner/commands/command.h"
#include "runner/job/unused.h"
#include "runner/plan/contents.h"
#include "runner/plan/item.h"
#include "runner/ranks/launch.h"
#include "runner/ranks/scheduler.h"
#include "runner/ranks/signals.h"
#include "runner/record/judge.h"
#include "runner/record/result_file.h"
#include "runner/report/report.h"
#include "runner/run/pipeline.h"

enum { MANY_ITEMS = 1000 };

static void summarize(const fp4_result_file *file, const fp4_scheduler_stats *stats, double seconds)
{
    const int64_t items = file->plan->item_count;
    double bytes = 0;
    for (int64_t i = 0; i < items; i++)
        bytes +=
            file->actions[i] != FP4_ACTION_KEEP ? (double)fp4_max(file->rows[i].read_bytes, 0) : 0;
    if (fp4_exit_for_rows(file->rows, items) == FP4_EXIT_STOPPED) {
        fp4_say("stopped %s; run the same command to do the rest of %s",
                fp4_stop_reason() == FP4_STOP_TIME_LIMIT ? "before Slurm's time limit"
                                                         : "on a signal",
                file->path);
    } else if (file->todo_count > 0) {
        if (file->todo_count >= MANY_ITEMS)
            fp4_say("rank 0 spent %.1f us an item on dealing and recording, syncs included",
                    1e6 * stats->overhead_s / (double)file->todo_count);
        fp4_say("wrote %s in %.3f s, having read %s (%.2f GB/s)", file->path, seconds,
                fp4_format_bytes(bytes).text, 1e-9 * bytes / seconds);
    }
}

static void report_kept_items(const fp4_result_file *file, const char *kernel)
{
    const int64_t items = file->plan->item_count, kept = items - file->todo_count;
    int64_t others = 0;
    for (int64_t i = 0; i < items; i++)
        others += file->actions[i] == FP4_ACTION_KEEP &&
                  !fp4_kernel_is_named(&(fp4_kernel){.name = file->rows[i].kernel}, kernel);
    if (kept > 0)
        fp4_say("%s has %s; keeping that", file->path,
                fp4_format_count(kept, "finished item").text);
    if (others > 0)
        fp4_say("warning: %s of those did not run on %s; choose another output, or pass --fresh",
                fp4_format_count(others, "item").text, kernel);
}

static void warn_of_untuned_items(const fp4_result_file *file)
{
    int64_t untuned = 0;
    for (const fp4_result_row *row = file->rows; row < file->rows + file->plan->item_count; row++)
        untuned += row->kernel[0] && strncmp(row->tiling, FP4_TUNED, strlen(FP4_TUNED)) != 0;
    if (untuned > 0)
        fp4_say("warning: %s did not follow the tuning; %s", fp4_format_count(untuned, "item").text,
                file->todo_count < file->plan->item_count
                    ? "pass --fresh to redo those that were kept"
                    : "no line of it fits, so run `fp4run tune` on this job");
}

/* Items whose layers were read before the change are done, but are of inputs that are gone. */
static bool inputs_have_changed(const fp4_job_plan *plan)
{
    fp4_error err;
    for (int i = 0; i < plan->job.input_count; i++)
        if (fp4_print_if_error(fp4_source_check_files(plan->sources[i], &err), &err)) return true;
    return false;
}

static void warn_of_other_layers(const fp4_result_file *file)
{
    fp4_results results;
    fp4_error err;
    if (!fp4_results_load(file->path, false, &results, &err)) fp4_warn_of_versions(&results);
    fp4_results_free(&results);
}

static fp4_exit run_on_rank_0(const fp4_rank_context *rank_ctx, fp4_result_file *file, double start)
{
    const int64_t items = file->plan->item_count;
    fp4_scheduler_stats stats = {0};
    fp4_error err, later;
    fp4_status status = FP4_OK;
    report_kept_items(file, rank_ctx->kernel);
    if (items == 0) fp4_say("this shard has none of the layers");
    if (file->todo_count > 0) {
        fp4_announce_ranks(rank_ctx);
        status = fp4_run_scheduler(rank_ctx, file, &stats, &err);
    }
    const fp4_status judged = fp4_record_verdicts(file, status ? &later : &err);
    if (!status) status = judged ? judged : fp4_result_file_finish(file, &err);
    const double seconds = fp4_now() - start;
    fp4_print_table(file->rows, items);
    fflush(stdout);
    if (stats.hung) fp4_world_abort(fp4_print_if_error(status, &err));
    if (status) return fp4_print_if_error(status, &err);
    summarize(file, &stats, seconds);
    if (rank_ctx->device.choice_count > 0) warn_of_untuned_items(file);
    if (file->plan->job.layer_count < file->plan->job.all_count) warn_of_other_layers(file);
    const fp4_exit result = fp4_exit_for_rows(file->rows, items);
    return result == FP4_EXIT_DONE && inputs_have_changed(file->plan) ? FP4_EXIT_FAILED : result;
}

/* All ranks share a failure, so only rank 0 prints it. Its exit status is sent to the others. */
static fp4_exit print_on_rank_0(const fp4_world *world, fp4_status status, const fp4_error *err)
{
    return world->rank == 0 ? fp4_print_if_error(status, err) : FP4_EXIT_DONE;
}

static fp4_exit run_on(const fp4_rank_context *rank_ctx, fp4_job_plan *plan,
                       const fp4_command_line *arguments)
{
    const double start = fp4_now();
    const fp4_start_options options = {arguments->line, arguments->fresh, arguments->verify};
    if (options.fresh && options.verify && rank_ctx->world.rank == 0)
        fp4_say("warning: --verify has no effect with --fresh, which keeps nothing");
    fp4_result_file file;
    fp4_error err;
    fp4_exit result = FP4_EXIT_DONE;
    const fp4_status status = fp4_result_file_open(&file, plan, rank_ctx, &options, &err);
    if (status)
        result = print_on_rank_0(&rank_ctx->world, status, &err);
    else if (rank_ctx->world.rank == 0)
        result = run_on_rank_0(rank_ctx, &file, start);
    else if (file.todo_count > 0)
        fp4_run_worker(rank_ctx, &file);
    fp4_result_file_close(&file);
    return result;
}

static fp4_status check_agreement(const fp4_world *world, const fp4_job_plan *plan, uint64_t own,
                                  const char *fix, fp4_error *err)
{
    uint64_t first = own;
    fp4_world_broadcast(world, 0, &first, sizeof first);
    fp4_error_set(err, "%s: %s", plan->job.diagnostics.path, fix);
    return fp4_world_agree(world, own == first ? FP4_OK : FP4_ERR_INPUT, err);
}

/* Ranks may have their own copies of the inputs, or see a file before and after it is replaced. */
static fp4_status check_same_inputs(const fp4_world *world, const fp4_job_plan *plan,
                                    fp4_error *err)
{
    uint64_t stamps = 0, samples = 0;
    for (int i = 0; i < plan->layer_count; i++) stamps += fp4_layer_stamp(&plan->layers[i]);
    fp4_error copies;
    if (!check_agreement(world, plan, stamps,
                         "its input files are not rank 0's, but agree with them in a sample",
                         &copies))
        return FP4_OK;
    for (int i = 0; i < plan->layer_count; i++) {
        uint64_t sample;
        if (!fp4_sample_inputs(&plan->layers[i], &sample, err)) samples += sample;
    }
    const fp4_status status =
        check_agreement(world, plan, samples,
                        "its inputs differ from rank 0's; give all ranks the same files", err);
    if (!status && world->rank == 0) fp4_say("warning: %s", copies.text);
    return status;
}

static bool wants_all_kernels(const fp4_command_line *arguments)
{
    return arguments->kernel && strcmp(arguments->kernel, "all") == 0;
}

static fp4_status read_options(const fp4_command_line *arguments, fp4_rank_options *options,
                               fp4_error *err)
{
    *options = (fp4_rank_options){arguments->backend,
                                  wants_all_kernels(arguments) ? NULL : arguments->kernel, INFINITY,
                                  FP4_DEFAULT_HANG_TIMEOUT_S};
    const fp4_status status =
        fp4_flag_number("hang-timeout", arguments->hang_timeout, &options->hang_timeout_s, err);
    if (options->hang_timeout_s == 0) options->hang_timeout_s = INFINITY;
    return status ? status
                  : fp4_flag_size("device-memory", arguments->device_memory, &options->memory_cap,
                                  err);
}

static bool is_timed(const fp4_job *job)
{
    for (int i = 0; i < job->layer_count; i++)
        if (job->layers[i].timing.repeats > 0) return true;
    return false;
}

/* Lists the items again, now that the number of ranks and the device's kernels are known. */
static fp4_status list_items_for_ranks(const fp4_rank_context *rank_ctx, fp4_job_plan *plan,
                                       const fp4_command_line *arguments, fp4_error *err)
{
    const fp4_world *world = &rank_ctx->world;
    const bool all = wants_all_kernels(arguments);
    fp4_error sharing;
    if (is_timed(&plan->job) && !arguments->allow_shared_gpu &&
        fp4_check_gpu_sharing(rank_ctx, &sharing))
        return fp4_fail(err, FP4_ERR_INPUT, "%s, or pass --allow-shared-gpu", sharing.text);
    fp4_status status = fp4_list_items(plan, world->size, all ? fp4_kernel_that_fits : NULL,
                                       &rank_ctx->device, err);
    if (world->size > 1 && fp4_spreads_experts(plan) && !world->serves_threads)
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "%s: distribute = \"experts\" needs MPI_THREAD_MULTIPLE; use an MPI that "
                          "is built with it",
                          plan->job.diagnostics.path);
    status = fp4_world_agree(world, status, err);
    if (status || !all) return status;
    return check_agreement(
        world, plan, fp4_job_plan_hash(plan),
        "other kernels fit than on rank 0; run --kernel all on one kind of device", err);
}

static fp4_exit run_plan(const fp4_world *world, fp4_job_plan *plan,
                         const fp4_command_line *arguments)
{
    fp4_error err;
    fp4_rank_options options;
    fp4_rank_context rank_ctx = {0};
    fp4_status status = read_options(arguments, &options, &err);
    if (!status)
        status = check_agreement(
            world, plan, fp4_job_plan_hash(plan),
            "its layers, shapes or settings differ from rank 0's; give all ranks the same files",
            &err);
    if (!status) status = check_same_inputs(world, plan, &err);
    if (!status) /* a bad output path is also refused before any device starts */
        status =
            fp4_world_agree(world, world->rank ? FP4_OK : fp4_result_file_check(plan, &err), &err);
    if (!status) status = fp4_rank_context_open(&rank_ctx, world, &options, &err);
    if (!status && arguments->tuning)
        status = fp4_world_agree(world, fp4_read_tuning(arguments->tuning, &rank_ctx.device, &err),
                                 &err);
    if (!status) status = list_items_for_ranks(&rank_ctx, plan, arguments, &err);
    const fp4_exit result =
        status ? print_on_rank_0(world, status, &err) : run_on(&rank_ctx, plan, arguments);
    fp4_rank_context_close(&rank_ctx);
    return result;
}

static fp4_exit check_and_run(const fp4_world *world, fp4_job_plan *plan, bool planned,
                              const fp4_command_line *arguments)
{
    fp4_error err;
    if (!arguments->job.shard && fp4_check_launch(world->size, &err))
        return print_on_rank_0(world, FP4_ERR_INPUT, &err);
    const int first_failed = fp4_world_first(world, !planned);
    if (first_failed == world->rank) {
        if (world->rank > 0) fp4_say("rank %d cannot use what rank 0 can:", world->rank);
        fp4_diagnostics_print(&plan->job.diagnostics);
    }
    if (first_failed >= 0) return FP4_EXIT_USAGE;
    if (world->rank == 0) fp4_warn_of_unused_settings(&plan->job);
    return run_plan(world, plan, arguments);
}

fp4_exit fp4_command_run(const fp4_command_line *arguments)
{
    fp4_job_plan plan;
    fp4_catch_stop_signals();
    fp4_refresh_name(arguments->job.path);
    const bool planned = fp4_plan_job(&plan, &arguments->job);
    const fp4_world world = fp4_world_join(fp4_spreads_experts(&plan));
    const fp4_exit status = check_and_run(&world, &plan, planned, arguments);
    fp4_job_plan_free(&plan);
    return fp4_world_leave(&world, status);
}
