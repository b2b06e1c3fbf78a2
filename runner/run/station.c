#include "runner/run/station.h"

#include <stdlib.h>
#include <time.h>

#include "io/skeleton.h"
#include "quant/alloc.h"
#include "runner/run/seat.h"

static const char *const gpu_backends[] = {"cuda", "hip"};

static fp4_status find_devices(const char *name, const fp4_backend **backend, int *count,
                               fp4_error *err)
{
    fp4_status status = fp4_backend_load(name, backend, err);
    if (!status) *count = (*backend)->count(err);
    if (!status && *count > 0) return FP4_OK;
    fp4_error_prefix(err, "back end %s", name);
    return FP4_ERR_INPUT;
}

/* The variable by which Slurm says that it has granted GPUs, or NULL. */
static const char *gpu_grant(void)
{
    static const char *const names[] = {"SLURM_STEP_GPUS", "SLURM_JOB_GPUS"};
    for (int i = 0; i < FP4_COUNT(names); i++) {
        const char *value = getenv(names[i]);
        if (value && value[0]) return names[i];
    }
    return NULL;
}

static fp4_status choose_backend(fp4_station *station, const char *name,
                                 const fp4_backend **backend, int *count, fp4_error *err)
{
    const char *advice =
        "check the build, the driver and CUDA_VISIBLE_DEVICES, or pass --backend cpu";
    fp4_error why;
    if (strcmp(name, "cpu") == 0) return find_devices(name, backend, count, err);
    if (strcmp(name, "auto") != 0)
        return find_devices(name, backend, count, &why)
                   ? fp4_fail(err, FP4_ERR_INPUT, "%s; %s", why.text, advice)
                   : FP4_OK;
    for (int i = 0; i < FP4_COUNT(gpu_backends); i++)
        if (!find_devices(gpu_backends[i], backend, count, i == 0 ? &why : err)) return FP4_OK;
    if (gpu_grant())
        return fp4_fail(err, FP4_ERR_INPUT,
                        "Slurm has granted GPUs (%s is set), but none is usable: %s; %s",
                        gpu_grant(), why.text, advice);
    station->why_cpu = why;
    return find_devices("cpu", backend, count, err);
}

static fp4_status open_device(fp4_station *station, const fp4_seat *seats, const char *name,
                              fp4_error *err)
{
    const int rank = station->world.rank;
    const char *asked = getenv("OMP_NUM_THREADS");
    station->threads = asked ? (int)fp4_min(strtol(asked, NULL, 10), CPU_SETSIZE) : 0;
    if (station->threads < 1) station->threads = fp4_seat_threads(seats, station->world.size, rank);

    const fp4_backend *backend = NULL;
    const fp4_kernel *kernel;
    int count = 0;
    fp4_status status = choose_backend(station, name, &backend, &count, err);
    if (!status)
        status = fp4_device_open(backend, fp4_seat_device(seats, rank, count), station->threads,
                                 &station->device, err);
    if (!status) status = fp4_kernel_choose(&station->device, NULL, station->kernel, &kernel, err);
    return status;
}

static fp4_rank_row describe(const fp4_station *station, const fp4_seat *seat)
{
    const fp4_device *device = &station->device;
    fp4_rank_row row = {
        .rank = station->world.rank, .threads = station->threads, .fp4run = FP4_VERSION};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    row.started_ns = now.tv_sec * 1000000000 + now.tv_nsec;
    FP4_SET_TEXT(row.host, seat->host);
    FP4_SET_TEXT(row.backend, device->backend->name);
    FP4_SET_TEXT(row.device, device->name);
    FP4_SET_TEXT(row.uuid, device->uuid);
    FP4_SET_TEXT(row.pci, device->pci);
    FP4_SET_TEXT(row.driver, device->driver);
    fp4_mpi_version(row.mpi, sizeof row.mpi);
    fp4_hdf5_version(row.hdf5, sizeof row.hdf5);
    return row;
}

fp4_status fp4_station_open(fp4_station *station, const fp4_world *world, const char *backend,
                            const char *kernel, fp4_error *err)
{
    *station = (fp4_station){.world = *world, .kernel = kernel};
    const fp4_seat own = fp4_own_seat();
    fp4_seat *seats = fp4_world_gather(world, &own, sizeof own);
    const fp4_status status =
        fp4_world_agree(world, open_device(station, seats, backend, err), err);
    free(seats);
    if (status) return status;
    const fp4_rank_row row = describe(station, &own);
    station->ranks = fp4_world_gather(world, &row, sizeof row);
    return FP4_OK;
}

static void warn_of_sharing(const fp4_rank_row *ranks, int count)
{
    for (int second = 1; second < count; second++)
        for (int first = 0; first < second && ranks[second].uuid[0]; first++) {
            if (strcmp(ranks[first].uuid, ranks[second].uuid) != 0) continue;
            fp4_say("warning: ranks %d and %d share %s on %s, so their timings disturb each other; "
                    "start one rank for each GPU",
                    first, second, ranks[first].uuid, ranks[first].host);
            return;
        }
}

void fp4_station_announce(const fp4_station *station)
{
    const fp4_rank_row *ranks = station->ranks;
    const int count = station->world.size;
    if (station->world.rank != 0) return;
    if (station->why_cpu.text[0]) fp4_say("no usable GPU (%s)", station->why_cpu.text);
    fp4_say("%s on back end %s: %s, %s%s", fp4_counted(count, "rank").text, ranks->backend,
            ranks->device, fp4_counted(ranks->threads, "thread").text,
            count > 1 ? " on rank 0" : "");
    for (int rank = 1; rank < count; rank++)
        if (strcmp(ranks[rank].backend, ranks->backend) != 0)
            fp4_say("warning: rank %d on %s takes back end %s; pass --backend to insist on one",
                    rank, ranks[rank].host, ranks[rank].backend);
    warn_of_sharing(ranks, count);
}

void fp4_station_close(fp4_station *station)
{
    fp4_device_close(&station->device);
    free(station->ranks);
}
