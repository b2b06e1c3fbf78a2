/* The ranks that run a block of experts together, as their computing threads see each other. The
 * main threads meanwhile keep watch, on a communicator of their own. */
#ifndef FP4_RUNNER_EXCHANGE_TEAM_H
#define FP4_RUNNER_EXCHANGE_TEAM_H

#include <mpi.h>
#include <stdatomic.h>

#include "runner/ranks/rank_context.h"

/* One that has only its context and a size of 1 is a rank on its own. */
typedef struct {
    const fp4_rank_context *rank_ctx;
    int rank, size;
    MPI_Comm ranks;
    int culprit;            /* the rank of the world whose failure was last agreed on */
    atomic_bool exchanging; /* it may be waiting for another rank, and so is not to blame */
} fp4_team;

/* Collective, on the main threads. */
void fp4_team_open(fp4_team *team, const fp4_rank_context *rank_ctx);
void fp4_team_close(fp4_team *team);

/* --- Collective calls. A rank that waits in them leaves its core to others. */

/* If any rank has failed, all get the status and the error of the lowest that has, with its name.
 */
fp4_status fp4_team_agree(fp4_team *team, fp4_status status, fp4_error *err);
bool fp4_team_any(fp4_team *team, bool yes);
void fp4_team_max(fp4_team *team, double *values, int count);
void fp4_team_sum(fp4_team *team, uint64_t *value);
void fp4_team_broadcast(fp4_team *team, int from, void *bytes, int size);

/* --- Between two ranks, of any size. They wait in the same way. */

void fp4_team_send(fp4_team *team, int to, const void *bytes, int64_t size);
void fp4_team_receive(fp4_team *team, int from, void *bytes, int64_t size);

enum { FP4_LONGEST_MESSAGE = 1 << 30 }; /* MPI counts are int */

#endif
