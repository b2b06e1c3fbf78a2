#include "runner/exchange/team.h"

#include <sched.h>
#include <unistd.h>

#include "runner/ranks/signals.h"

enum { EAGER_POLLS = 2000, POLL_US = 50 };

void fp4_team_open(fp4_team *team, const fp4_rank_context *rank_ctx)
{
    *team = (fp4_team){rank_ctx, rank_ctx->world.rank, rank_ctx->world.size};
    if (team->size > 1) MPI_Comm_dup(MPI_COMM_WORLD, &team->ranks);
}

void fp4_team_close(fp4_team *team)
{
    if (team->size > 1) MPI_Comm_free(&team->ranks);
}

static void await(fp4_team *team, MPI_Request *request)
{
    const bool was_exchanging = atomic_exchange(&team->exchanging, true);
    int done = 0;
    for (long polls = 0; MPI_Request_get_status(*request, &done, MPI_STATUS_IGNORE), !done; polls++)
        (void)(polls < EAGER_POLLS ? sched_yield() : usleep(POLL_US));
    MPI_Wait(request, MPI_STATUS_IGNORE);
    fp4_note_activity();
    team->exchanging = was_exchanging;
}

static void reduce(fp4_team *team, void *values, int count, MPI_Datatype type, MPI_Op op)
{
    if (team->size == 1) return;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, values, count, type, op, team->ranks, &request);
    await(team, &request);
}

fp4_status fp4_team_agree(fp4_team *team, fp4_status status, fp4_error *err)
{
    int first = status ? team->rank : team->size;
    reduce(team, &first, 1, MPI_INT, MPI_MIN);
    if (first == team->size || team->size == 1) return status;
    fp4_team_broadcast(team, first, &status, sizeof status);
    fp4_team_broadcast(team, first, err, sizeof *err);
    fp4_error_prefix(err, "%s", fp4_describe_rank(&team->rank_ctx->ranks[first]).text);
    team->culprit = first;
    return status;
}

bool fp4_team_any(fp4_team *team, bool yes)
{
    int any = yes;
    reduce(team, &any, 1, MPI_INT, MPI_MAX);
    return any;
}

void fp4_team_max(fp4_team *team, double *values, int count)
{
    reduce(team, values, count, MPI_DOUBLE, MPI_MAX);
}

void fp4_team_sum(fp4_team *team, uint64_t *value)
{
    reduce(team, value, 1, MPI_UINT64_T, MPI_SUM);
}

void fp4_team_broadcast(fp4_team *team, int from, void *bytes, int size)
{
    if (team->size == 1) return;
    MPI_Request request;
    MPI_Ibcast(bytes, size, MPI_BYTE, from, team->ranks, &request);
    await(team, &request);
}

void fp4_team_send(fp4_team *team, int to, const void *bytes, int64_t size)
{
    for (int64_t done = 0; done < size; done += FP4_LONGEST_MESSAGE) {
        MPI_Request request;
        MPI_Isend((const char *)bytes + done, (int)fp4_min(size - done, FP4_LONGEST_MESSAGE),
                  MPI_BYTE, to, 0, team->ranks, &request);
        await(team, &request);
    }
}

void fp4_team_receive(fp4_team *team, int from, void *bytes, int64_t size)
{
    for (int64_t done = 0; done < size; done += FP4_LONGEST_MESSAGE) {
        MPI_Request request;
        MPI_Irecv((char *)bytes + done, (int)fp4_min(size - done, FP4_LONGEST_MESSAGE), MPI_BYTE,
                  from, 0, team->ranks, &request);
        await(team, &request);
    }
}
