/* The commands about the machine: `devices` and `selftest`. */
#include "kernels/check/conformance.h"
#include "kernels/check/trial.h"
#include "runner/commands/command.h"
#include "runner/ranks/rank_context.h"
#include "runner/report/grid.h"

enum { VARIANTS_TO_TRY = 4 };

typedef struct {
    fp4_rank_row row;
    char kernels[256];
} rank_line;

typedef struct {
    char name[32];
    int rank, runs, failures;
    double worst_share;
} tally_line;

static fp4_exit with_rank_context(const fp4_command_line *arguments,
                                  fp4_exit (*work)(const fp4_rank_context *))
{
    const fp4_world world = fp4_world_join(false);
    fp4_rank_context rank_ctx;
    fp4_error err;
    const fp4_rank_options options = {arguments->backend, NULL, INFINITY,
                                      FP4_DEFAULT_HANG_TIMEOUT_S};
    const fp4_status status = fp4_rank_context_open(&rank_ctx, &world, &options, &err);
    if (status && world.rank == 0) fp4_say("%s", err.text);
    if (!status) fp4_announce_ranks(&rank_ctx);
    const fp4_exit result = status ? fp4_exit_for(status) : work(&rank_ctx);
    fp4_rank_context_close(&rank_ctx);
    return fp4_world_leave(&world, result);
}

static void write_rank_cell(const void *lines, int64_t rank, int column, char *cell)
{
    const rank_line *line = (const rank_line *)lines + rank;
    const fp4_rank_row *row = &line->row;
    const char *texts[] = {row->host, row->backend, row->device,
                           row->uuid, row->pci,     line->kernels};
    if (column < 2)
        snprintf(cell, FP4_CELL_SIZE, "%d", (int)(column == 0 ? row->rank : row->threads));
    else
        snprintf(cell, FP4_CELL_SIZE, "%s", texts[column - 2]);
}

static fp4_exit list_devices(const fp4_rank_context *rank_ctx)
{
    static const fp4_column columns[] = {{"rank", true},     {"threads", true}, {"host", false},
                                         {"backend", false}, {"device", false}, {"uuid", false},
                                         {"pci", false},     {"kernels", false}};
    const fp4_world *world = &rank_ctx->world;
    rank_line own = {.row = rank_ctx->ranks[world->rank]};
    fp4_kernel_names(&rank_ctx->device, own.kernels, sizeof own.kernels);
    rank_line *lines = fp4_world_gather(world, &own, sizeof own);
    if (world->rank == 0)
        fp4_print_grid(columns, FP4_COUNT(columns), world->size, write_rank_cell, lines);
    free(lines);
    return FP4_EXIT_DONE;
}

static void write_tally_cell(const void *lines, int64_t index, int column, char *cell)
{
    const tally_line *line = (const tally_line *)lines + index;
    switch (column) {
    case 0: snprintf(cell, FP4_CELL_SIZE, "%d", line->rank); break;
    case 1: snprintf(cell, FP4_CELL_SIZE, "%s", line->name); break;
    case 2: snprintf(cell, FP4_CELL_SIZE, "%d", line->runs); break;
    case 3: snprintf(cell, FP4_CELL_SIZE, "%.1f", 100 * line->worst_share); break;
    default:
        snprintf(cell, FP4_CELL_SIZE, "%s", line->failures || !line->runs ? "FAILED" : "passed");
        break;
    }
}

static fp4_exit print_tallies(const fp4_world *world, const fp4_conformance *test)
{
    static const fp4_column columns[] = {{"rank", true},
                                         {"kernel", false},
                                         {"runs", true},
                                         {"worst error, % of bound", true},
                                         {"verdict", false}};
    tally_line own[FP4_MOST_TALLIES] = {0};
    for (int i = 0; i < test->count; i++) {
        const fp4_tally *tally = &test->tallies[i];
        own[i] = (tally_line){"", world->rank, tally->runs, tally->failures, tally->worst_share};
        FP4_SET_TEXT(own[i].name, tally->name);
        if (tally->failures)
            fp4_say("rank %d: %s: %s", world->rank, tally->name, tally->first_failure.text);
    }
    tally_line *lines = fp4_world_gather(world, own, sizeof own);
    int count = 0;
    bool passed = true;
    for (int i = 0; i < world->size * FP4_MOST_TALLIES; i++) {
        if (!lines[i].name[0]) continue;
        passed &= lines[i].runs > 0 && lines[i].failures == 0;
        lines[count++] = lines[i];
    }
    if (world->rank == 0)
        fp4_print_grid(columns, FP4_COUNT(columns), count, write_tally_cell, lines);
    free(lines);
    return passed ? FP4_EXIT_DONE : FP4_EXIT_FAILED;
}

/* Skips kernels that failed their first-use trial. One that crashed or hung there would do the same
 * here, and hide all other results. */
static void leave_out_failed_trials(fp4_conformance *test)
{
    const fp4_device *device = test->device;
    for (const fp4_kernel *const *row = device->backend->kernels; *row; row++)
        if (!(*row)->refuses(device, NULL) && fp4_trial_failure(device, *row))
            fp4_conformance_tally(test, (*row)->name)->left_out = true;
}

static fp4_exit test_kernels(const fp4_rank_context *rank_ctx)
{
    fp4_conformance test;
    fp4_error err;
    fp4_conformance_start(&test, &rank_ctx->device, VARIANTS_TO_TRY);
    leave_out_failed_trials(&test);
    const fp4_status status =
        fp4_world_agree(&rank_ctx->world, fp4_conformance_small_tier(&test, &err), &err);
    if (!status) return print_tallies(&rank_ctx->world, &test);
    return rank_ctx->world.rank == 0 ? fp4_print_if_error(status, &err) : FP4_EXIT_DONE;
}

fp4_exit fp4_command_devices(const fp4_command_line *arguments)
{
    return with_rank_context(arguments, list_devices);
}

fp4_exit fp4_command_selftest(const fp4_command_line *arguments)
{
    return with_rank_context(arguments, test_kernels);
}
