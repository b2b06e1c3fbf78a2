/* The ranks of a run. Without a launcher there is one, and MPI is never started. Only a rank's
 * main thread may call these. An error in MPI ends every rank. */
#ifndef FP4_RUNNER_RANKS_WORLD_H
#define FP4_RUNNER_RANKS_WORLD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "runner/say.h"

typedef struct {
    int rank, size;
    bool serves_threads; /* MPI may be called from several at once */
} fp4_world;

typedef struct {
    int from, tag;
    void *bytes; /* the receiver frees them */
    size_t size;
} fp4_message;

/* `for_threads` is asked for only where it is needed, since it rules out some of MPI's networks. */
fp4_world fp4_world_join(bool for_threads);

/* Shuts MPI down, and returns rank 0's exit status on every rank. */
fp4_exit fp4_world_leave(const fp4_world *world, fp4_exit status);

/* Ends every rank at once. */
void fp4_world_abort(fp4_exit status) __attribute__((noreturn));

/* --- Collective calls, which all ranks make together. */

/* The lowest rank on which `yes` is true, or -1. */
int fp4_world_first(const fp4_world *world, bool yes);
/* If any rank has failed, all get the status and the error of the lowest that has. */
fp4_status fp4_world_agree(const fp4_world *world, fp4_status status, fp4_error *err);
void fp4_world_broadcast(const fp4_world *world, int from, void *bytes, size_t size);
/* Returns every rank's `own`, in the order of the ranks. The caller frees the array. */
void *fp4_world_gather(const fp4_world *world, const void *own, size_t size);

/* --- Messages between two different ranks. */

/* Sends a copy, and never waits. */
void fp4_world_send(int to, int tag, const void *bytes, size_t size);
/* Lets MPI progress on the sent copies, and returns how many are not yet complete. */
int fp4_world_unsent(void);
/* Never waits. Returns false if no message has arrived. */
bool fp4_world_receive(const fp4_world *world, fp4_message *message);

void fp4_mpi_version(char *text, size_t size);

#endif
