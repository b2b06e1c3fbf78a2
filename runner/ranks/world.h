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
} fp4_world;

typedef struct {
    int from, tag;
    void *bytes; /* for free() */
    size_t size;
} fp4_message;

fp4_world fp4_world_join(void);

/* Gives every rank rank 0's exit status. */
fp4_exit fp4_world_leave(const fp4_world *world, fp4_exit status);

/* Ends every rank at once. */
void fp4_world_abort(fp4_exit status) __attribute__((noreturn));

/* All ranks call these together. */

/* The lowest rank that says yes, or -1. */
int fp4_world_first(const fp4_world *world, bool yes);
/* If any rank has failed, all get the status and the error of the lowest that has. */
fp4_status fp4_world_agree(const fp4_world *world, fp4_status status, fp4_error *err);
void fp4_world_broadcast(const fp4_world *world, int from, void *bytes, size_t size);
/* Every rank's `own`, in order, for free(). */
void *fp4_world_gather(const fp4_world *world, const void *own, size_t size);

/* These are between two different ranks. */

/* Sends a copy, and never waits. */
void fp4_world_send(int to, int tag, const void *bytes, size_t size);
/* Moves those copies along, and gives how many are still on their way. */
int fp4_world_unsent(void);
/* False if nothing has come. */
bool fp4_world_receive(const fp4_world *world, fp4_message *message);

void fp4_mpi_version(char *text, size_t size);

#endif
