#include "runner/ranks/placement.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "quant/alloc.h"
#include "quant/random.h"

fp4_error fp4_describe_visible_devices(void)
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

fp4_placement fp4_own_placement(const fp4_backend *backend, int devices)
{
    fp4_placement placement = {.gpu_count = (int)fp4_min(devices, FP4_MAX_GPUS)};
    gethostname(placement.host, sizeof placement.host - 1);
    sched_getaffinity(0, sizeof placement.cpus, &placement.cpus);
    for (int i = 0; i < placement.gpu_count; i++) {
        char uuid[48] = "";
        if (backend->identify) backend->identify(i, uuid);
        placement.gpus[i] = uuid[0] ? fp4_random_key(0, uuid)
                                    : fp4_random_key(i, fp4_describe_visible_devices().text);
    }
    return placement;
}

/* The ranks of one host. `chosen` has the device that each has been given so far, or -1. */
typedef struct {
    const fp4_placement **placements;
    int *chosen, count;
    bool *visited;
} host_ranks;

static int users_of(const host_ranks *all, uint64_t gpu, int *last)
{
    int users = 0;
    for (int i = 0; i < all->count; i++)
        if (all->chosen[i] >= 0 && all->placements[i]->gpus[all->chosen[i]] == gpu)
            users++, *last = i;
    return users;
}

/* Gives the rank a device that is free or, failing that, one whose user can move to another. This
 * is the search for an augmenting path in bipartite matching. */
static bool find_unshared(host_ranks *all, int local_rank)
{
    const fp4_placement *placement = all->placements[local_rank];
    all->visited[local_rank] = true;
    for (int users = 0; users < 2; users++)
        for (int i = 0, user = 0; i < placement->gpu_count; i++) {
            if (users_of(all, placement->gpus[i], &user) != users) continue;
            if (users > 0 && (all->visited[user] || !find_unshared(all, user))) continue;
            all->chosen[local_rank] = i;
            return true;
        }
    return false;
}

static int least_used(const host_ranks *all, const fp4_placement *placement)
{
    int best = 0, user;
    for (int i = 1; i < placement->gpu_count; i++)
        if (users_of(all, placement->gpus[i], &user) < users_of(all, placement->gpus[best], &user))
            best = i;
    return best;
}

int fp4_placement_device(const fp4_placement *placements, int count, int rank)
{
    host_ranks all = {fp4_calloc(count, sizeof(const fp4_placement *)),
                      fp4_calloc(count, sizeof(int)), 0, fp4_calloc(count, sizeof(bool))};
    int own = 0;
    for (int other = 0; other < count; other++) {
        if (strcmp(placements[other].host, placements[rank].host) != 0) continue;
        if (other == rank) own = all.count;
        all.chosen[all.count] = -1;
        all.placements[all.count++] = &placements[other];
    }
    for (int local_rank = 0; local_rank < all.count; local_rank++) {
        memset(all.visited, 0, all.count * sizeof *all.visited);
        if (!find_unshared(&all, local_rank))
            all.chosen[local_rank] = least_used(&all, all.placements[local_rank]);
    }
    const int device = all.chosen[own];
    free(all.placements);
    free(all.chosen);
    free(all.visited);
    return device;
}

/* Reads a file that lists CPUs, as in "0-15,32-47". */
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

bool fp4_bind_near_gpu(fp4_placement *placement, const char *pci)
{
    char *path = fp4_text("/sys/bus/pci/devices/%s/local_cpulist", pci);
    cpu_set_t near = read_cpus(path);
    free(path);
    if (CPU_COUNT(&near) == 0) return true;
    CPU_AND(&near, &near, &placement->cpus);
    if (CPU_COUNT(&near) == 0) return false;
    if (sched_setaffinity(0, sizeof near, &near) == 0) placement->cpus = near;
    return true;
}

int fp4_placement_threads(const fp4_placement *placements, int count, int rank)
{
    int sharers = 0;
    for (int other = 0; other < count; other++) {
        cpu_set_t both;
        CPU_AND(&both, &placements[other].cpus, &placements[rank].cpus);
        sharers +=
            strcmp(placements[other].host, placements[rank].host) == 0 && CPU_COUNT(&both) > 0;
    }
    return (int)fp4_max(CPU_COUNT(&placements[rank].cpus) / fp4_max(sharers, 1), 1);
}
