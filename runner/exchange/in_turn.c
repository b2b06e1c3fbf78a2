/* The exchange among shares that are all on one device. */
#include <stdlib.h>

#include "quant/alloc.h"
#include "runner/exchange/transport.h"

typedef struct {
    const char *send;
    const int64_t *send_bytes;
    char *receive;
} call;

typedef struct {
    const fp4_device *device;
    int ranks, next;
    call calls[];
} turns;

/* Whether the call is the last. */
static bool take_turn(turns *self, call own)
{
    self->calls[self->next] = own;
    self->next = (self->next + 1) % self->ranks;
    return self->next == 0;
}

static fp4_status all_to_all(void *context, const void *send, const int64_t *send_bytes,
                             void *receive, const int64_t *receive_bytes, fp4_stream stream,
                             fp4_error *err)
{
    turns *self = context;
    fp4_queue queue = {self->device, stream};
    if (!take_turn(self, (call){send, send_bytes, receive})) return FP4_OK;
    for (call *from = self->calls; from < self->calls + self->ranks; from++)
        for (int to = 0; to < self->ranks; to++) {
            const int64_t bytes = from->send_bytes[to];
            self->device->backend->copy(&queue, self->calls[to].receive, from->send, bytes);
            self->calls[to].receive += bytes;
            from->send += bytes;
        }
    return self->device->backend->finish(&queue, err);
}

static fp4_status all_reduce_max(void *context, float *value, fp4_stream stream, fp4_error *err)
{
    turns *self = context;
    const fp4_device *device = self->device;
    if (!take_turn(self, (call){.receive = (char *)value})) return FP4_OK;
    fp4_status status = device->backend->finish(&(fp4_queue){device, stream}, err);
    float most = 0, own = 0;
    for (int rank = 0; !status && rank < self->ranks; rank++) {
        status =
            device->backend->download(device, &own, self->calls[rank].receive, sizeof own, err);
        most = fmaxf(most, own);
    }
    for (int rank = 0; !status && rank < self->ranks; rank++)
        status =
            device->backend->upload(device, self->calls[rank].receive, &most, sizeof most, err);
    return status;
}

fp4_transport fp4_open_in_turn(const fp4_device *device, int ranks)
{
    turns *self = fp4_calloc(1, sizeof *self + ranks * sizeof(call));
    self->device = device;
    self->ranks = ranks;
    return (fp4_transport){
        "none",
        {.context = self, .all_to_all = all_to_all, .all_reduce_max = all_reduce_max},
        true,
        free};
}
