#include "runner/run/seat.h"

#include <stdlib.h>
#include <unistd.h>

#include "quant/alloc.h"
#include "quant/random.h"

fp4_seat fp4_own_seat(void)
{
    static const char *const masks[] = {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                        "HIP_VISIBLE_DEVICES"};
    fp4_seat seat = {0};
    gethostname(seat.host, sizeof seat.host - 1);
    sched_getaffinity(0, sizeof seat.cpus, &seat.cpus);
    for (int i = 0; i < FP4_COUNT(masks); i++) {
        const char *value = getenv(masks[i]);
        seat.visible = fp4_random_key(seat.visible, value ? value : "all");
    }
    return seat;
}

int fp4_seat_device(const fp4_seat *seats, int rank, int devices)
{
    int before = 0;
    for (int other = 0; other < rank; other++)
        before += strcmp(seats[other].host, seats[rank].host) == 0 &&
                  seats[other].visible == seats[rank].visible;
    return before % devices;
}

int fp4_seat_threads(const fp4_seat *seats, int count, int rank)
{
    int sharers = 0;
    for (int other = 0; other < count; other++) {
        cpu_set_t both;
        CPU_AND(&both, &seats[other].cpus, &seats[rank].cpus);
        sharers += strcmp(seats[other].host, seats[rank].host) == 0 && CPU_COUNT(&both) > 0;
    }
    return (int)fp4_max(CPU_COUNT(&seats[rank].cpus) / fp4_max(sharers, 1), 1);
}
