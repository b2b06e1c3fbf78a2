/* What carries tokens between ranks: the two callbacks of libfp4run's fp4_exchange. */
#ifndef FP4_RUNNER_EXCHANGE_TRANSPORT_H
#define FP4_RUNNER_EXCHANGE_TRANSPORT_H

#include "layers/fp4run.h"
#include "runner/exchange/team.h"

typedef struct {
    const char *name;       /* as a result has it; NULL until it is opened */
    fp4_exchange callbacks; /* has only those, and their context */
    bool only_queues;       /* so that a graph can capture it */
    void (*close)(void *context);
} fp4_transport;

/* NCCL, or RCCL on AMD. Collective. If it cannot be had, all ranks get false, and *why. */
bool fp4_open_nccl(fp4_team *team, fp4_transport *transport, fp4_error *why);

/* MPI, through host memory. */
fp4_transport fp4_open_mpi(fp4_team *team);

/* For the shares of all ranks on one device, which make each call in the order of their ranks. The
 * last call does the work of all. */
fp4_transport fp4_open_in_turn(const fp4_device *device, int ranks);

static inline void fp4_transport_close(fp4_transport *transport)
{
    if (transport->close) transport->close(transport->callbacks.context);
    *transport = (fp4_transport){0};
}

#endif
