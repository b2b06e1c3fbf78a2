/* How the ranks on one host share its GPUs and its CPUs. */
#ifndef FP4_RUNNER_RANKS_PLACEMENT_H
#define FP4_RUNNER_RANKS_PLACEMENT_H

#include <sched.h>

#include "kernels/backend.h"

enum { FP4_MAX_GPUS = 64 };

typedef struct {
    char host[64];
    int gpu_count;
    uint64_t gpus[FP4_MAX_GPUS]; /* hashes of the UUIDs of those that it sees, in its own order */
    cpu_set_t cpus;
} fp4_placement;

/* With the first `devices` of the back end's. */
fp4_placement fp4_own_placement(const fp4_backend *backend, int devices);

/* The rank's own number for its device. No two ranks share one if that can be avoided, and where it
 * cannot they take the least crowded. */
int fp4_placement_device(const fp4_placement *placements, int count, int rank);

/* Confines this thread, and those that it starts, to its CPUs on the NUMA node of the device at
 * that PCI address. False if it has none there. */
bool fp4_bind_near_gpu(fp4_placement *placement, const char *pci);

/* The rank's CPUs, divided among the ranks that may use them. At least 1. */
int fp4_placement_threads(const fp4_placement *placements, int count, int rank);

/* "CUDA_VISIBLE_DEVICES=1, ROCR_VISIBLE_DEVICES unset, ..." */
fp4_error fp4_describe_visible_devices(void);

#endif
