/* NCCL and RCCL, which have one interface. They are loaded here, so that a build needs neither. */
#include <dlfcn.h>
#include <stdlib.h>

#include "quant/alloc.h"
#include "runner/exchange/transport.h"

/* As nccl.h has them. */
enum { NCCL_MAX = 2, NCCL_UINT8 = 1, NCCL_FLOAT32 = 7 };
typedef struct {
    char internal[128];
} unique_id;

typedef struct {
    int (*get_version)(int *version);
    int (*get_unique_id)(unique_id *id);
    int (*init_rank)(void **comm, int ranks, unique_id id, int rank);
    int (*destroy)(void *comm);
    int (*group_start)(void), (*group_end)(void);
    int (*send)(const void *from, size_t count, int type, int peer, void *comm, void *stream);
    int (*receive)(void *to, size_t count, int type, int peer, void *comm, void *stream);
    int (*all_reduce)(const void *from, void *to, size_t count, int type, int op, void *comm,
                      void *stream);
    const char *(*error_string)(int result);
    const char *name;
    void *comm;
    int ranks;
} nccl;

static fp4_status check(const nccl *self, int result, fp4_error *err)
{
    if (result == 0) return FP4_OK;
    return fp4_fail(err, FP4_ERR_DEVICE, "%s says: %s", self->name, self->error_string(result));
}

/* It stays loaded, since its threads may outlive a communicator. */
static fp4_status load(nccl *self, const char *file, fp4_error *err)
{
    const struct {
        const char *name;
        void *function;
    } wanted[] = {{"ncclGetVersion", &self->get_version},
                  {"ncclGetUniqueId", &self->get_unique_id},
                  {"ncclCommInitRank", &self->init_rank},
                  {"ncclCommDestroy", &self->destroy},
                  {"ncclGroupStart", &self->group_start},
                  {"ncclGroupEnd", &self->group_end},
                  {"ncclSend", &self->send},
                  {"ncclRecv", &self->receive},
                  {"ncclAllReduce", &self->all_reduce},
                  {"ncclGetErrorString", &self->error_string}};
    void *library = dlopen(file, RTLD_NOW);
    for (int i = 0; i < FP4_COUNT(wanted); i++) {
        void *function = library ? dlsym(library, wanted[i].name) : NULL;
        if (!function)
            return fp4_fail(err, FP4_ERR_DEVICE, "%s; FP4RUN_NCCL may name the library", dlerror());
        *(void **)wanted[i].function = function;
    }
    return FP4_OK;
}

static fp4_status all_to_all(void *context, const void *send, const int64_t *send_bytes,
                             void *receive, const int64_t *receive_bytes, fp4_stream stream,
                             fp4_error *err)
{
    const nccl *self = context;
    const char *from = send;
    char *to = receive;
    int result = self->group_start();
    for (int peer = 0; peer < self->ranks; from += send_bytes[peer], to += receive_bytes[peer++]) {
        if (!result && send_bytes[peer])
            result = self->send(from, send_bytes[peer], NCCL_UINT8, peer, self->comm, stream);
        if (!result && receive_bytes[peer])
            result = self->receive(to, receive_bytes[peer], NCCL_UINT8, peer, self->comm, stream);
    }
    const int ended = self->group_end();
    return check(self, result ? result : ended, err);
}

static fp4_status all_reduce_max(void *context, float *value, fp4_stream stream, fp4_error *err)
{
    const nccl *self = context;
    return check(
        self, self->all_reduce(value, value, 1, NCCL_FLOAT32, NCCL_MAX, self->comm, stream), err);
}

static void close_nccl(void *context)
{
    nccl *self = context;
    if (self->comm) self->destroy(self->comm);
    free(self);
}

static fp4_status connect_ranks(nccl *self, fp4_team *team, fp4_error *err)
{
    unique_id id = {0};
    fp4_status status = fp4_team_agree(
        team, team->rank == 0 ? check(self, self->get_unique_id(&id), err) : FP4_OK, err);
    if (status) return status;
    fp4_team_broadcast(team, 0, &id, sizeof id);
    team->exchanging = true;
    status = check(self, self->init_rank(&self->comm, team->size, id, team->rank), err);
    team->exchanging = false;
    return fp4_team_agree(team, status, err);
}

bool fp4_open_nccl(fp4_team *team, fp4_transport *transport, fp4_error *why)
{
    const bool is_amd = strcmp(team->rank_ctx->device.backend->name, "hip") == 0;
    const char *given = getenv("FP4RUN_NCCL"), *usual = is_amd ? "librccl.so.1" : "libnccl.so.2";
    nccl *self = fp4_calloc(1, sizeof *self);
    *self = (nccl){.name = is_amd ? "RCCL" : "NCCL", .ranks = team->size};
    const fp4_status unloaded = load(self, given ? given : usual, why);
    if (fp4_team_agree(team, unloaded, why) || unloaded || connect_ranks(self, team, why)) {
        free(self); /* a communicator stays, since ending it may wait for a rank that has none */
        return false;
    }
    int version = 0;
    self->get_version(&version);
    fp4_error_set(why, "%s %d.%d.%d", self->name, version / 10000, version / 100 % 100,
                  version % 100);
    *transport = (fp4_transport){
        is_amd ? "rccl" : "nccl",
        {.context = self, .all_to_all = all_to_all, .all_reduce_max = all_reduce_max},
        true,
        close_nccl};
    return true;
}
