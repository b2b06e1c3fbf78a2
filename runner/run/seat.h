/* How the ranks on one host share its GPUs and its CPUs. */
#ifndef FP4_RUNNER_RUN_SEAT_H
#define FP4_RUNNER_RUN_SEAT_H

#include <sched.h>
#include <stdint.h>

typedef struct {
    char host[64];
    uint64_t visible; /* a hash of the variables that hide GPUs */
    cpu_set_t cpus;
} fp4_seat;

fp4_seat fp4_own_seat(void);

/* Ranks that see the same GPUs take them in turn. A rank that was given its own starts at 0. */
int fp4_seat_device(const fp4_seat *seats, int rank, int devices);

/* The rank's CPUs, divided among the ranks that may use them. At least 1. */
int fp4_seat_threads(const fp4_seat *seats, int count, int rank);

#endif
