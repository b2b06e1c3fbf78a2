/* The exchange over MPI. A GPU's data goes through host memory, so each call waits for the stream.
 * A rank whose device fails still takes its part, so that the others do not wait for it. */
#include <sched.h>
#include <stdlib.h>

#include "quant/alloc.h"
#include "runner/exchange/transport.h"

enum { TAG = 1 };

typedef struct {
    fp4_team *team;
    const fp4_device *device;
    char *staging[2];
    MPI_Request *requests;
    int request_count;
} carrier;

static MPI_Request *new_request(carrier *self)
{
    self->requests = fp4_grow(self->requests, self->request_count, sizeof(MPI_Request));
    return &self->requests[self->request_count++];
}

/* This is timed, so it never sleeps. */
static void await_requests(carrier *self)
{
    int done = 0;
    while (MPI_Testall(self->request_count, self->requests, &done, MPI_STATUSES_IGNORE), !done)
        sched_yield();
    free(self->requests);
    self->requests = NULL;
    self->request_count = 0;
}

static void exchange_on_host(carrier *self, const char *from, const int64_t *send_bytes, char *to,
                             const int64_t *receive_bytes)
{
    const fp4_team *team = self->team;
    for (int peer = 0; peer < team->size; from += send_bytes[peer], to += receive_bytes[peer++]) {
        for (int64_t done = 0; done < receive_bytes[peer]; done += FP4_LONGEST_MESSAGE)
            MPI_Irecv(to + done, (int)fp4_min(receive_bytes[peer] - done, FP4_LONGEST_MESSAGE),
                      MPI_BYTE, peer, TAG, team->ranks, new_request(self));
        for (int64_t done = 0; done < send_bytes[peer]; done += FP4_LONGEST_MESSAGE)
            MPI_Isend(from + done, (int)fp4_min(send_bytes[peer] - done, FP4_LONGEST_MESSAGE),
                      MPI_BYTE, peer, TAG, team->ranks, new_request(self));
    }
    await_requests(self);
}

static fp4_status download(const fp4_device *device, void *to, const void *from, int64_t bytes,
                           fp4_stream stream, fp4_error *err)
{
    const fp4_status status = device->backend->finish(&(fp4_queue){device, stream}, err);
    return status ? status : device->backend->download(device, to, from, bytes, err);
}

static int64_t stage(carrier *self, int index, const int64_t *bytes)
{
    int64_t total = 0;
    for (int peer = 0; peer < self->team->size; peer++) total += bytes[peer];
    self->staging[index] = fp4_resize(self->staging[index], total + 1);
    return total;
}

static fp4_status all_to_all(void *context, const void *send, const int64_t *send_bytes,
                             void *receive, const int64_t *receive_bytes, fp4_stream stream,
                             fp4_error *err)
{
    carrier *self = context;
    const fp4_device *device = self->device;
    if (fp4_device_is_host(device)) {
        exchange_on_host(self, send, send_bytes, receive, receive_bytes);
        return FP4_OK;
    }
    const int64_t sent = stage(self, 0, send_bytes), received = stage(self, 1, receive_bytes);
    const fp4_status status = download(device, self->staging[0], send, sent, stream, err);
    exchange_on_host(self, self->staging[0], send_bytes, self->staging[1], receive_bytes);
    return status ? status
                  : device->backend->upload(device, receive, self->staging[1], received, err);
}

static fp4_status all_reduce_max(void *context, float *value, fp4_stream stream, fp4_error *err)
{
    carrier *self = context;
    float own = 0;
    const fp4_status status = download(self->device, &own, value, sizeof own, stream, err);
    MPI_Iallreduce(MPI_IN_PLACE, &own, 1, MPI_FLOAT, MPI_MAX, self->team->ranks, new_request(self));
    await_requests(self);
    return status ? status
                  : self->device->backend->upload(self->device, value, &own, sizeof own, err);
}

static void close_carrier(void *context)
{
    carrier *self = context;
    free(self->staging[0]);
    free(self->staging[1]);
    free(self);
}

fp4_transport fp4_open_mpi(fp4_team *team)
{
    carrier *self = fp4_calloc(1, sizeof *self);
    *self = (carrier){team, &team->rank_ctx->device};
    return (fp4_transport){
        "mpi",
        {.context = self, .all_to_all = all_to_all, .all_reduce_max = all_reduce_max},
        .close = close_carrier};
}
