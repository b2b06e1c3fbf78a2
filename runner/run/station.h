/* What a rank works with: its back end, its device and its threads. */
#ifndef FP4_RUNNER_RUN_STATION_H
#define FP4_RUNNER_RUN_STATION_H

#include "io/tables.h"
#include "kernels/device.h"
#include "runner/run/world.h"

typedef struct {
    fp4_world world;
    fp4_device device;
    int threads;
    const char *kernel;  /* the one that was asked for, or NULL */
    fp4_rank_row *ranks; /* every rank's */
    fp4_error why_cpu;   /* what kept "auto" from a GPU; empty if nothing did */
} fp4_station;

/* All ranks call it, and get the same status. `backend` may be "auto". Close the station either
 * way, and do not move it. */
fp4_status fp4_station_open(fp4_station *station, const fp4_world *world, const char *backend,
                            const char *kernel, fp4_error *err);

/* On rank 0, says what the ranks run on, and warns if some share a GPU. */
void fp4_station_announce(const fp4_station *station);

void fp4_station_close(fp4_station *station);

#endif
