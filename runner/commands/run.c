#include "runner/commands/command.h"
#include "runner/plan/fingerprint.h"
#include "runner/report/rows.h"
#include "runner/run/dealer.h"
#include "runner/run/signals.h"

static void summarize(const fp4_result_file *file, int64_t items, double seconds)
{
    double bytes = 0;
    for (int64_t i = 0; i < items; i++)
        bytes += file->wanted[i] ? (double)fp4_max(file->rows[i].read_bytes, 0) : 0;
    if (fp4_rows_exit(file->rows, items) == FP4_EXIT_STOPPED)
        fp4_say("stopped on a signal; run the same command to do the rest of %s", file->path);
    else if (file->wanted_count > 0)
        fp4_say("wrote %s in %.3f s, having read %s (%.2f GB/s)", file->path, seconds,
                fp4_bytes_in_words(bytes).text, 1e-9 * bytes / seconds);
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
    fp4_result_file file;
    fp4_error err;
    fp4_exit of_rows = FP4_EXIT_DONE;
    fp4_status status =
        fp4_result_file_create(&file, agenda, station, arguments->line, arguments->fresh, &err);
    if (!status) {
        const int64_t kept = agenda->item_count - file.wanted_count;
        if (file.rows && kept > 0)
            fp4_say("%s has %s; keeping that", file.path, fp4_counted(kept, "finished item").text);
        if (file.wanted_count > 0) fp4_station_announce(station);
        if (file.wanted_count > 0) status = fp4_work_through(agenda, station, &file, &err);
        if (file.rows) fp4_print_table(file.rows, agenda->item_count);
        fflush(stdout);
        if (file.rows && !status) summarize(&file, agenda->item_count, fp4_now() - start);
        if (file.rows) of_rows = fp4_rows_exit(file.rows, agenda->item_count);
    }
    fp4_result_file_close(&file);
    return status ? conclude(&station->world, status, &err) : of_rows;
}

/* What can be refused before a device is started. */
static fp4_status check_start(const fp4_world *world, const fp4_agenda *agenda, fp4_error *err)
{
    const uint64_t own = fp4_agenda_outline(agenda);
    uint64_t first = own;
    fp4_world_broadcast(world, 0, &first, sizeof first);
    if (own != first)
        return fp4_fail(
            err, FP4_ERR_INPUT,
            "%s: its layers or shapes differ from rank 0's; give all ranks the same files",
            agenda->job.complaints.path);
    return world->rank == 0 ? fp4_result_file_check(agenda, err) : FP4_OK;
}

static fp4_exit run_agenda(const fp4_world *world, const fp4_agenda *agenda,
                           const fp4_arguments *arguments)
{
    fp4_error err;
    fp4_status status = fp4_world_agree(world, check_start(world, agenda, &err), &err);
    if (status) return conclude(world, status, &err);
    fp4_station station;
    status = fp4_station_open(&station, world, arguments->backend, arguments->kernel, &err);
    const fp4_exit result =
        status ? conclude(world, status, &err) : run_on(&station, agenda, arguments);
    fp4_station_close(&station);
    return result;
}

fp4_exit fp4_command_run(const fp4_arguments *arguments)
{
    fp4_error err;
    if (fp4_check_launch(&err)) return fp4_conclude(FP4_ERR_INPUT, &err);
    fp4_catch_stop_signals();
    const fp4_world world = fp4_world_join();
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
