#include "runner/commands/command.h"
#include "runner/plan/item.h"
#include "runner/ranks/launch.h"
#include "runner/ranks/scheduler.h"
#include "runner/ranks/signals.h"
#include "runner/record/result_file.h"
#include "runner/report/report.h"
#include "runner/run/pipeline.h"

enum { MANY_ITEMS = 1000 };

static void summarize(const fp4_result_file *file, const fp4_dealt *dealt, double seconds)
{
    const int64_t items = file->agenda->item_count;
    double bytes = 0;
    for (int64_t i = 0; i < items; i++)
        bytes += file->fates[i] != FP4_KEEP ? (double)fp4_max(file->rows[i].read_bytes, 0) : 0;
    if (fp4_rows_exit(file->rows, items) == FP4_EXIT_STOPPED) {
        fp4_say("stopped %s; run the same command to do the rest of %s",
                fp4_stop_reason() == FP4_AT_TIME_LIMIT ? "before Slurm's time limit"
                                                       : "on a signal",
                file->path);
    } else if (file->wanted_count > 0) {
        if (file->wanted_count >= MANY_ITEMS)
            fp4_say("rank 0 spent %.1f us an item on dealing and recording, syncs included",
                    1e6 * dealt->office_s / (double)file->wanted_count);
        fp4_say("wrote %s in %.3f s, having read %s (%.2f GB/s)", file->path, seconds,
                fp4_bytes_in_words(bytes).text, 1e-9 * bytes / seconds);
    }
}

static void tell_of_kept(const fp4_result_file *file, const char *kernel)
{
    const int64_t items = file->agenda->item_count, kept = items - file->wanted_count;
    int64_t others = 0;
    for (int64_t i = 0; i < items; i++)
        others += file->fates[i] == FP4_KEEP &&
                  !fp4_kernel_is_named(&(fp4_kernel){.name = file->rows[i].kernel}, kernel);
    if (kept > 0)
        fp4_say("%s has %s; keeping that", file->path, fp4_counted(kept, "finished item").text);
    if (others > 0)
        fp4_say("warning: %s of those did not run on %s; choose another output, or pass --fresh",
                fp4_counted(others, "item").text, kernel);
}

static fp4_exit lead(const fp4_station *station, fp4_result_file *file, double start)
{
    const int64_t items = file->agenda->item_count;
    fp4_dealt dealt = {0};
    fp4_error err, later;
    fp4_status status = FP4_OK;
    tell_of_kept(file, station->kernel);
    if (items == 0) fp4_say("this shard has none of the layers");
    if (file->wanted_count > 0) {
        fp4_station_announce(station);
        status = fp4_lead(station, file, &dealt, &err);
    }
    const fp4_status judged = fp4_record_verdicts(file, status ? &later : &err);
    if (!status) status = judged;
    const double seconds = fp4_now() - start;
    fp4_print_table(file->rows, items);
    fflush(stdout);
    if (!status) summarize(file, &dealt, seconds);
    const fp4_exit result = status ? fp4_conclude(status, &err) : fp4_rows_exit(file->rows, items);
    if (dealt.hung) fp4_world_abort(result);
    return result;
}

/* In these functions only rank 0 speaks, and only its exit status counts. */
static fp4_exit conclude(const fp4_world *world, fp4_status status, const fp4_error *err)
{
    return world->rank == 0 ? fp4_conclude(status, err) : FP4_EXIT_DONE;
}

static fp4_exit run_on(const fp4_station *station, const fp4_agenda *agenda,
                       const fp4_arguments *arguments)
{
    const double start = fp4_now();
    const fp4_start how = {arguments->line, arguments->fresh, arguments->verify};
    fp4_result_file file;
    fp4_error err;
    fp4_exit result = FP4_EXIT_DONE;
    const fp4_status status = fp4_result_file_open(&file, agenda, station, &how, &err);
    if (status)
        result = conclude(&station->world, status, &err);
    else if (station->world.rank == 0)
        result = lead(station, &file, start);
    else if (file.wanted_count > 0)
        fp4_follow(station, &file);
    fp4_result_file_close(&file);
    return result;
}

static fp4_status check_agreement(const fp4_world *world, const fp4_agenda *agenda, const char *fix,
                                  fp4_error *err)
{
    const uint64_t own = fp4_agenda_outline(agenda);
    uint64_t first = own;
    fp4_world_broadcast(world, 0, &first, sizeof first);
    fp4_error_set(err, "%s: %s", agenda->job.complaints.path, fix);
    return fp4_world_agree(world, own == first ? FP4_OK : FP4_ERR_INPUT, err);
}

static bool wants_all_kernels(const fp4_arguments *arguments)
{
    return arguments->kernel && strcmp(arguments->kernel, "all") == 0;
}

static fp4_status read_request(const fp4_arguments *arguments, fp4_station_request *request,
                               fp4_error *err)
{
    *request = (fp4_station_request){arguments->backend,
                                     wants_all_kernels(arguments) ? NULL : arguments->kernel,
                                     INFINITY, FP4_USUAL_HANG_S};
    const fp4_status status =
        fp4_flag_number("hang-timeout", arguments->hang_timeout, &request->hang_s, err);
    if (request->hang_s == 0) request->hang_s = INFINITY;
    return status ? status
                  : fp4_flag_size("device-memory", arguments->device_memory, &request->memory_cap,
                                  err);
}

static bool is_timed(const fp4_job *job)
{
    for (int i = 0; i < job->layer_count; i++)
        if (job->layers[i].timing.repeats > 0) return true;
    return false;
}

/* What depends on the ranks and their devices. */
static fp4_status settle_items(const fp4_station *station, fp4_agenda *agenda,
                               const fp4_arguments *arguments, fp4_error *err)
{
    const fp4_world *world = &station->world;
    const bool all = wants_all_kernels(arguments);
    fp4_error sharing;
    if (is_timed(&agenda->job) && !arguments->allow_shared_gpu &&
        fp4_station_check_sharing(station, &sharing))
        return fp4_fail(err, FP4_ERR_INPUT, "%s, or pass --allow-shared-gpu", sharing.text);
    fp4_status status =
        fp4_agenda_list_items(agenda, agenda->job.replicated ? world->size : 1,
                              all ? fp4_kernel_that_fits : NULL, &station->device, err);
    status = fp4_world_agree(world, status, err);
    if (status || !all) return status;
    return check_agreement(
        world, agenda, "other kernels fit than on rank 0; run --kernel all on one kind of device",
        err);
}

static fp4_exit run_agenda(const fp4_world *world, fp4_agenda *agenda,
                           const fp4_arguments *arguments)
{
    fp4_error err;
    fp4_station_request request;
    fp4_station station = {0};
    fp4_status status = read_request(arguments, &request, &err);
    if (!status)
        status = check_agreement(
            world, agenda,
            "its layers or shapes differ from rank 0's; give all ranks the same files", &err);
    if (!status) /* this too can be refused before a device is started */
        status = fp4_world_agree(world, world->rank ? FP4_OK : fp4_result_file_check(agenda, &err),
                                 &err);
    if (!status) status = fp4_station_request_open(&station, world, &request, &err);
    if (!status) status = settle_items(&station, agenda, arguments, &err);
    const fp4_exit result =
        status ? conclude(world, status, &err) : run_on(&station, agenda, arguments);
    fp4_station_close(&station);
    return result;
}

fp4_exit fp4_command_run(const fp4_arguments *arguments)
{
    fp4_error err;
    fp4_catch_stop_signals();
    const fp4_world world = fp4_world_join();
    if (!arguments->job.shard && fp4_check_launch(world.size, &err))
        return fp4_world_leave(&world, conclude(&world, FP4_ERR_INPUT, &err));
    fp4_agenda agenda;
    const int first_unhappy = fp4_world_first(&world, !fp4_agenda_make(&agenda, &arguments->job));
    if (first_unhappy == world.rank) {
        if (world.rank > 0) fp4_say("rank %d cannot use what rank 0 can:", world.rank);
        fp4_complaints_print(&agenda.job.complaints);
    }
    const fp4_exit status =
        first_unhappy < 0 ? run_agenda(&world, &agenda, arguments) : FP4_EXIT_USAGE;
    fp4_agenda_free(&agenda);
    return fp4_world_leave(&world, status);
}
