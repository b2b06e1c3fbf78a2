/* What a rank works with: its back end, its device and its threads. */
#ifndef FP4_RUNNER_RANKS_RANK_CONTEXT_H
#define FP4_RUNNER_RANKS_RANK_CONTEXT_H

#include "io/result/tables.h"
#include "kernels/device.h"
#include "runner/ranks/world.h"

enum { FP4_DEFAULT_HANG_TIMEOUT_S = 600 };

typedef struct {
    fp4_world world;
    fp4_device device;
    int threads;
    const char *kernel;    /* the one that was asked for, or NULL */
    double budget;         /* bytes of the device's memory that this rank may plan with */
    double hang_timeout_s; /* a rank that makes no progress for this long is given up */
    fp4_rank_row *ranks;   /* one for each rank of the run */
    fp4_error why_cpu;     /* why "auto" found no GPU; otherwise empty */
} fp4_rank_context;

typedef struct {
    const char *backend; /* it may be "auto" */
    const char *kernel;
    double memory_cap, hang_timeout_s; /* infinite for none */
} fp4_rank_options;

/* Collective: all ranks call it, and get the same status. The context must not be moved, and the
 * caller closes it whatever the status. */
fp4_status fp4_rank_context_open(fp4_rank_context *rank_ctx, const fp4_world *world,
                                 const fp4_rank_options *options, fp4_error *err);

/* FP4_ERR_INPUT if some ranks share a GPU. */
fp4_status fp4_check_gpu_sharing(const fp4_rank_context *rank_ctx, fp4_error *err);

/* On rank 0, says what the ranks run on, and warns if some share a GPU. */
void fp4_announce_ranks(const fp4_rank_context *rank_ctx);

/* For messages: "rank 3 on node7 (GPU-... at 0000:3b:00.0)" */
fp4_error fp4_describe_rank(const fp4_rank_row *rank);

void fp4_rank_context_close(fp4_rank_context *rank_ctx);

#endif
