#include "runner/ranks/placement.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "quant/alloc.h"
#include "quant/random.h"

fp4_error fp4_describe_masks(void)
{
    static const char *const masks[] = {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                        "HIP_VISIBLE_DEVICES"};
    fp4_error words = {""};
    for (int i = 0; i < FP4_COUNT(masks); i++) {
        const char *value = getenv(masks[i]);
        const size_t used = strlen(words.text);
        snprintf(words.text + used, sizeof words.text - used, "%s%s%s%.100s", i ? ", " : "",
                 masks[i], value ? "=" : " unset", value ? value : "");
    }
    return words;
}

fp4_seat fp4_own_seat(const fp4_backend *backend, int devices)
{
    fp4_seat seat = {.gpu_count = (int)fp4_min(devices, FP4_MOST_GPUS)};
    gethostname(seat.host, sizeof seat.host - 1);
    sched_getaffinity(0, sizeof seat.cpus, &seat.cpus);
    for (int i = 0; i < seat.gpu_count; i++) {
        char uuid[48] = "";
        if (backend->identify) backend->identify(i, uuid);
        seat.gpus[i] =
            uuid[0] ? fp4_random_key(0, uuid) : fp4_random_key(i, fp4_describe_masks().text);
    }
    return seat;
}

/* The ranks of one host, and the device that each has so far, or -1. */
typedef struct {
    const fp4_seat **seats;
    int *chosen, count;
    bool *asked;
} party;

static int users_of(const party *all, uint64_t gpu, int *last)
{
    int users = 0;
    for (int i = 0; i < all->count; i++)
        if (all->chosen[i] >= 0 && all->seats[i]->gpus[all->chosen[i]] == gpu) users++, *last = i;
    return users;
}

/* Takes a device that is free or, failing that, one whose user can move to another. */
static bool find_own(party *all, int guest)
{
    const fp4_seat *seat = all->seats[guest];
    all->asked[guest] = true;
    for (int crowd = 0; crowd < 2; crowd++)
        for (int i = 0, user = 0; i < seat->gpu_count; i++) {
            if (users_of(all, seat->gpus[i], &user) != crowd) continue;
            if (crowd > 0 && (all->asked[user] || !find_own(all, user))) continue;
            all->chosen[guest] = i;
            return true;
        }
    return false;
}

static int least_crowded(const party *all, const fp4_seat *seat)
{
    int best = 0, user;
    for (int i = 1; i < seat->gpu_count; i++)
        if (users_of(all, seat->gpus[i], &user) < users_of(all, seat->gpus[best], &user)) best = i;
    return best;
}

int fp4_seat_device(const fp4_seat *seats, int count, int rank)
{
    party all = {fp4_calloc(count, sizeof(const fp4_seat *)), fp4_calloc(count, sizeof(int)), 0,
                 fp4_calloc(count, sizeof(bool))};
    int own = 0;
    for (int other = 0; other < count; other++) {
        if (strcmp(seats[other].host, seats[rank].host) != 0) continue;
        if (other == rank) own = all.count;
        all.chosen[all.count] = -1;
        all.seats[all.count++] = &seats[other];
    }
    for (int guest = 0; guest < all.count; guest++) {
        memset(all.asked, 0, all.count * sizeof *all.asked);
        if (!find_own(&all, guest)) all.chosen[guest] = least_crowded(&all, all.seats[guest]);
    }
    const int device = all.chosen[own];
    free(all.seats);
    free(all.chosen);
    free(all.asked);
    return device;
}

/* From a list such as "0-15,32-47". */
static cpu_set_t read_cpus(const char *path)
{
    cpu_set_t cpus = {0};
    char list[4096] = "";
    FILE *file = fopen(path, "r");
    if (file && !fgets(list, sizeof list, file)) list[0] = 0;
    if (file) fclose(file);
    for (char *at = list; isdigit((unsigned char)*at); at += *at == ',') {
        const long first = strtol(at, &at, 10), last = *at == '-' ? strtol(at + 1, &at, 10) : first;
        for (long cpu = first; cpu <= fp4_min(last, CPU_SETSIZE - 1); cpu++) CPU_SET(cpu, &cpus);
    }
    return cpus;
}

bool fp4_sit_near(fp4_seat *seat, const char *pci)
{
    char *path = fp4_text("/sys/bus/pci/devices/%s/local_cpulist", pci);
    cpu_set_t near = read_cpus(path);
    free(path);
    if (CPU_COUNT(&near) == 0) return true;
    CPU_AND(&near, &near, &seat->cpus);
    if (CPU_COUNT(&near) == 0) return false;
    if (sched_setaffinity(0, sizeof near, &near) == 0) seat->cpus = near;
    return true;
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
