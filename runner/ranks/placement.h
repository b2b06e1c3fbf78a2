/* How the ranks on one host share its GPUs and its CPUs. */
#ifndef FP4_RUNNER_RANKS_PLACEMENT_H
#define FP4_RUNNER_RANKS_PLACEMENT_H

#include <sched.h>

#include "kernels/backend.h"

enum { FP4_MAX_GPUS = 64 };

typedef struct {
    char host[64];
    int gpu_count;
    uint64_t gpus[FP4_MAX_GPUS]; /* hashes of the visible GPUs' UUIDs, in this rank's order */
    cpu_set_t cpus;
} fp4_placement;

/* Describes this rank's host, its CPUs, and the first `devices` GPUs of the back end. */
fp4_placement fp4_own_placement(const fp4_backend *backend, int devices);

/* Chooses a rank's GPU, and returns its index among those that the rank sees. No two ranks share a
 * GPU if that can be avoided, and otherwise they take the least used. */
int fp4_placement_device(const fp4_placement *placements, int count, int rank);

/* Binds this thread, and those that it starts, to the rank's CPUs on the NUMA node of the GPU at
 * that PCI address. Returns false if the rank has no CPU there. */
bool fp4_bind_near_gpu(fp4_placement *placement, const char *pci);

/* The rank's number of threads: its CPUs divided by the ranks that may use them, and at least 1. */
int fp4_placement_threads(const fp4_placement *placements, int count, int rank);

/* For messages: "CUDA_VISIBLE_DEVICES=1, ROCR_VISIBLE_DEVICES unset, ..." */
fp4_error fp4_describe_visible_devices(void);

#endif
