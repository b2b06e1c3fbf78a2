#include "runner/ranks/world.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "quant/alloc.h"
#include "quant/number.h"
#include "runner/ranks/launch.h"

enum { MAX_MESSAGE_BYTES = 1 << 30 }; /* MPI counts are int */

/* Sends that MPI has not completed yet, and whose buffers must therefore stay allocated. */
static struct outgoing {
    MPI_Request request;
    void *bytes;
} * unsent;
static int unsent_count;

fp4_world fp4_world_join(bool for_threads)
{
    fp4_world world = {.rank = 0, .size = 1};
    if (!fp4_launch_has_mpi()) return world;
    int provided;
    MPI_Init_thread(NULL, NULL, for_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &provided);
    world.serves_threads = provided == MPI_THREAD_MULTIPLE;
    MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world.size);
    return world;
}

fp4_exit fp4_world_leave(const fp4_world *world, fp4_exit status)
{
    fflush(stdout); /* a launcher kills every rank once one has left with a failure */
    fp4_world_broadcast(world, 0, &status, sizeof status);
    while (fp4_world_unsent() > 0) continue;
    free(unsent);
    if (fp4_launch_has_mpi()) MPI_Finalize();
    return status;
}

void fp4_world_abort(fp4_exit status)
{
    fflush(stdout);
    if (fp4_launch_has_mpi()) MPI_Abort(MPI_COMM_WORLD, status);
    _exit(status);
}

int fp4_world_first(const fp4_world *world, bool yes)
{
    int first = yes ? world->rank : world->size;
    if (world->size > 1) MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return first < world->size ? first : -1;
}

fp4_status fp4_world_agree(const fp4_world *world, fp4_status status, fp4_error *err)
{
    const int first = fp4_world_first(world, status != FP4_OK);
    if (first < 0) return FP4_OK;
    if (first > 0 && first == world->rank) fp4_error_prefix(err, "rank %d", first);
    fp4_world_broadcast(world, first, &status, sizeof status);
    fp4_world_broadcast(world, first, err, sizeof *err);
    return status;
}

void fp4_world_broadcast(const fp4_world *world, int from, void *bytes, size_t size)
{
    for (size_t done = 0; world->size > 1 && done < size; done += MAX_MESSAGE_BYTES)
        MPI_Bcast((char *)bytes + done, (int)fp4_min((int64_t)(size - done), MAX_MESSAGE_BYTES),
                  MPI_BYTE, from, MPI_COMM_WORLD);
}

void *fp4_world_gather(const fp4_world *world, const void *own, size_t size)
{
    void *all = memcpy(fp4_calloc(world->size, size), own, size);
    if (world->size > 1)
        MPI_Allgather(own, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, MPI_COMM_WORLD);
    return all;
}

void fp4_world_send(int to, int tag, const void *bytes, size_t size)
{
    struct outgoing message = {.bytes = fp4_calloc(size, 1)};
    int gone;
    if (size > 0) memcpy(message.bytes, bytes, size);
    MPI_Isend(message.bytes, (int)size, MPI_BYTE, to, tag, MPI_COMM_WORLD, &message.request);
    MPI_Test(&message.request, &gone, MPI_STATUS_IGNORE);
    if (gone) {
        free(message.bytes);
        return;
    }
    unsent = fp4_grow(unsent, unsent_count, sizeof message);
    unsent[unsent_count++] = message;
}

int fp4_world_unsent(void)
{
    for (int i = unsent_count - 1, gone; i >= 0; i--) {
        MPI_Test(&unsent[i].request, &gone, MPI_STATUS_IGNORE);
        if (!gone) continue;
        free(unsent[i].bytes);
        unsent[i] = unsent[--unsent_count];
    }
    return unsent_count;
}

bool fp4_world_receive(const fp4_world *world, fp4_message *message)
{
    MPI_Status about;
    int there = 0, size = 0;
    if (world->size > 1) MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &there, &about);
    if (!there) return false;
    MPI_Get_count(&about, MPI_BYTE, &size);
    *message = (fp4_message){about.MPI_SOURCE, about.MPI_TAG, fp4_calloc(size, 1), size};
    MPI_Recv(message->bytes, size, MPI_BYTE, message->from, message->tag, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    return true;
}

void fp4_mpi_version(char *text, size_t size)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;
    MPI_Get_library_version(version, &length);
    snprintf(text, size, "%.*s", (int)strcspn(version, ",\n"), version);
}
