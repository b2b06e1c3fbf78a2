#include "runner/ranks/rank_context.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/result/builder.h"
#include "kernels/check/trial.h"
#include "kernels/pool.h"
#include "quant/alloc.h"
#include "runner/ranks/launch.h"
#include "runner/ranks/placement.h"
#include "runner/ranks/signals.h"

static const char *const gpu_backends[] = {"cuda", "hip"};

static fp4_status choose_backend(fp4_rank_context *rank_ctx, const char *name,
                                 const fp4_backend **backend, int *count, fp4_error *err)
{
    fp4_error why = {""}, advice;
    fp4_error_set(&advice,
                  "check the build, the driver and what hides GPUs (%s), or pass --backend cpu",
                  fp4_describe_visible_devices().text);
    if (strcmp(name, "cpu") == 0) return fp4_backend_find(name, backend, count, err);
    if (strcmp(name, "auto") != 0)
        return fp4_backend_find(name, backend, count, &why)
                   ? fp4_fail(err, FP4_ERR_INPUT, "%s; %s", why.text, advice.text)
                   : FP4_OK;
    for (int i = 0; i < FP4_COUNT(gpu_backends); i++) {
        *backend = NULL;
        if (!fp4_backend_find(gpu_backends[i], backend, count, err)) return FP4_OK;
        const fp4_error first = why;
        if (i == 0) why = *err;
        /* A later back end's error is added only if its module was built and loaded. */
        if (i > 0 && *backend) fp4_error_set(&why, "%s; %s", first.text, err->text);
    }
    if (fp4_launch_gpu_grant())
        return fp4_fail(err, FP4_ERR_INPUT,
                        "Slurm has granted GPUs (%s is set), but none is usable: %s; %s",
                        fp4_launch_gpu_grant(), why.text, advice.text);
    rank_ctx->why_cpu = why;
    return fp4_backend_find("cpu", backend, count, err);
}

static fp4_error hang_message;

static void exit_on_alarm(int number)
{
    (void)!write(STDERR_FILENO, hang_message.text, strlen(hang_message.text));
    _exit(FP4_EXIT_FAULT);
}

/* Sets an alarm that ends this process, because a broken GPU can block a driver call for ever while
 * the other ranks wait for this one. */
static void set_alarm(const fp4_rank_context *rank_ctx)
{
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    fp4_error_set(&hang_message,
                  "fp4run: rank %d on %s hangs: its device has not started in %.0f s; check that "
                  "node, or raise --hang-timeout\n",
                  rank_ctx->world.rank, host, rank_ctx->hang_timeout_s);
    signal(SIGALRM, exit_on_alarm);
    if (isfinite(rank_ctx->hang_timeout_s)) alarm((unsigned)ceil(rank_ctx->hang_timeout_s));
}

static int choose_threads(const fp4_world *world, const fp4_placement *own)
{
    fp4_placement *placements = fp4_world_gather(world, own, sizeof *own);
    const int fair = fp4_placement_threads(placements, world->size, world->rank),
              granted = fp4_launch_cpus();
    free(placements);
    const char *text = getenv("OMP_NUM_THREADS");
    const long asked = text ? strtol(text, NULL, 10) : 0;
    return (int)(asked > 0     ? fp4_min(asked, CPU_SETSIZE)
                 : granted > 0 ? fp4_min(granted, fair)
                               : fair);
}

/* No failure returns early, since every rank must take part in the collective calls. */
static fp4_status open_device(fp4_rank_context *rank_ctx, const char *name, fp4_placement *own,
                              fp4_error *err)
{
    const fp4_world *world = &rank_ctx->world;
    const fp4_backend *backend = NULL;
    int count = 0;
    set_alarm(rank_ctx);
    fp4_status status = choose_backend(rank_ctx, name, &backend, &count, err);
    *own = fp4_own_placement(backend, status || world->size == 1 ? 0 : count);
    alarm(0);
    fp4_placement *placements = fp4_world_gather(world, own, sizeof *own);
    const int index = world->size > 1 ? fp4_placement_device(placements, world->size, world->rank)
                                      : fp4_launch_local_task() % (int)fp4_max(count, 1);
    free(placements);
    const int threads = choose_threads(world, own);
    set_alarm(rank_ctx);
    if (!status) status = fp4_device_open(backend, index, threads, &rank_ctx->device, err);
    alarm(0);
    if (!status && !fp4_bind_near_gpu(own, rank_ctx->device.pci))
        fp4_say("warning: rank %d has no CPU on its GPU's NUMA node, which slows reading; try srun "
                "--gpu-bind=closest",
                world->rank);
    rank_ctx->threads = choose_threads(world, own);
    if (status) return status;
    rank_ctx->device.on_progress = fp4_note_activity;
    fp4_on_trial_failure(&rank_ctx->device, fp4_say);
    fp4_allocator_cache_blocks(&rank_ctx->device);
    const fp4_kernel *kernel;
    return fp4_kernel_choose(&rank_ctx->device, rank_ctx->kernel, NULL, NULL, &kernel, err);
}

static fp4_rank_row describe(const fp4_rank_context *rank_ctx, const fp4_placement *placement)
{
    const fp4_device *device = &rank_ctx->device;
    fp4_rank_row row = {
        .rank = rank_ctx->world.rank, .threads = rank_ctx->threads, .fp4run = FP4_VERSION};
    row.started_ns = fp4_wall_clock_ns();
    FP4_SET_TEXT(row.host, placement->host);
    FP4_SET_TEXT(row.backend, device->backend->name);
    FP4_SET_TEXT(row.device, device->name);
    FP4_SET_TEXT(row.uuid, device->uuid);
    FP4_SET_TEXT(row.pci, device->pci);
    FP4_SET_TEXT(row.driver, device->driver);
    fp4_mpi_version(row.mpi, sizeof row.mpi);
    fp4_hdf5_version(row.hdf5, sizeof row.hdf5);
    return row;
}

static bool share_a_device(const fp4_rank_row *a, const fp4_rank_row *b)
{
    return strcmp(a->uuid, b->uuid) == 0 && strcmp(a->host, b->host) == 0;
}

/* The rank's share of 90 % of its device's memory. Free memory varies from run to run, so it
 * replaces the total only if other processes hold more than a tenth. */
static double plan_memory(const fp4_rank_context *rank_ctx)
{
    const fp4_device *device = &rank_ctx->device;
    const double all = (double)device->memory_bytes,
                 unused = device->backend->free_bytes ? (double)device->backend->free_bytes(device)
                                                      : all;
    int sharers = 0;
    for (int rank = 0; rank < rank_ctx->world.size; rank++)
        sharers += share_a_device(&rank_ctx->ranks[rank], &rank_ctx->ranks[rank_ctx->world.rank]);
    return (unused > 0.9 * all ? 0.9 * all : 0.9 * unused) / sharers;
}

fp4_status fp4_rank_context_open(fp4_rank_context *rank_ctx, const fp4_world *world,
                                 const fp4_rank_options *options, fp4_error *err)
{
    *rank_ctx = (fp4_rank_context){
        .world = *world, .kernel = options->kernel, .hang_timeout_s = options->hang_timeout_s};
    fp4_placement own;
    const fp4_status status =
        fp4_world_agree(world, open_device(rank_ctx, options->backend, &own, err), err);
    if (status) return status;
    const fp4_rank_row row = describe(rank_ctx, &own);
    rank_ctx->ranks = fp4_world_gather(world, &row, sizeof row);
    rank_ctx->budget = fmin(plan_memory(rank_ctx), options->memory_cap);
    rank_ctx->device.memory_bytes =
        (int64_t)fmin((double)rank_ctx->device.memory_bytes, options->memory_cap);
    return FP4_OK;
}

fp4_status fp4_check_gpu_sharing(const fp4_rank_context *rank_ctx, fp4_error *err)
{
    const fp4_rank_row *ranks = rank_ctx->ranks;
    for (int second = 1; second < rank_ctx->world.size; second++)
        for (int first = 0; first < second && ranks[second].uuid[0]; first++)
            if (share_a_device(&ranks[first], &ranks[second]))
                return fp4_fail(err, FP4_ERR_INPUT,
                                "ranks %d and %d share %s on %s, so their timings disturb each "
                                "other; start one rank for each GPU",
                                first, second, ranks[first].uuid, ranks[first].host);
    return FP4_OK;
}

fp4_error fp4_describe_rank(const fp4_rank_row *rank)
{
    fp4_error words;
    if (rank->uuid[0])
        fp4_error_set(&words, "rank %" PRId64 " on %s (%s at %s)", rank->rank, rank->host,
                      rank->uuid, rank->pci);
    else
        fp4_error_set(&words, "rank %" PRId64 " on %s", rank->rank, rank->host);
    return words;
}

void fp4_announce_ranks(const fp4_rank_context *rank_ctx)
{
    const fp4_rank_row *ranks = rank_ctx->ranks;
    const int count = rank_ctx->world.size;
    if (rank_ctx->world.rank != 0) return;
    if (rank_ctx->why_cpu.text[0]) fp4_say("no usable GPU (%s)", rank_ctx->why_cpu.text);
    fp4_say("%s on back end %s: %s, %s%s", fp4_format_count(count, "rank").text, ranks->backend,
            ranks->device, fp4_format_count(ranks->threads, "thread").text,
            count > 1 ? " on rank 0" : "");
    for (int rank = 1; rank < count; rank++)
        if (strcmp(ranks[rank].backend, ranks->backend) != 0)
            fp4_say("warning: rank %d on %s takes back end %s; pass --backend to insist on one",
                    rank, ranks[rank].host, ranks[rank].backend);
    fp4_error sharing;
    if (fp4_check_gpu_sharing(rank_ctx, &sharing)) fp4_say("warning: %s", sharing.text);
}

void fp4_rank_context_close(fp4_rank_context *rank_ctx)
{
    fp4_device_close(&rank_ctx->device);
    free(rank_ctx->ranks);
}
