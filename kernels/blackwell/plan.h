/* The tilings of our Blackwell kernels, the choice among them, and the room that they need. */
#ifndef FP4_KERNELS_BLACKWELL_PLAN_H
#define FP4_KERNELS_BLACKWELL_PLAN_H

#include "kernels/backend.h"
#include "kernels/blackwell/tiles.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    FP4_SM100_SHARED_BYTES = 227 << 10, /* that a block can have */
    FP4_SM120_SHARED_BYTES = 99 << 10,
    FP4_SM100_DOUBLE_BUFFERED_WIDTH =
        224, /* the most tokens of which tensor memory holds two sets */
};

typedef struct {
    int processors;
    bool has_tensor_memory; /* and with it pairs; sm_120 has neither */
    int double_pairs;       /* how many clusters of four it runs at once */
} fp4_bw_chip;

/* A plan's state. Its scratch is the tokens, then counters, then the parts' sums. */
typedef struct {
    fp4_bw_chip chip;
    int variant; /* or FP4_BEST_VARIANT, if each run chooses */
    int64_t counters_at, partial_sums_at;
} fp4_bw_state;

/* What all Blackwell rows refuse, the libraries' too. Either may be given no problem. */
const char *fp4_sm100_refuses(const fp4_device *device, const fp4_problem *problem);
const char *fp4_sm120_refuses(const fp4_device *device, const fp4_problem *problem);

void fp4_bw_plan(fp4_bw_chip chip, const fp4_problem *problem, fp4_plan *plan);

/* A row's prepare() and describe(). */
void fp4_bw_prepare(fp4_call *call);
fp4_status fp4_bw_describe(const fp4_call *call, char tiling[48], fp4_error *err);

/* For a call that has been prepared, or that packs weights. */
fp4_bw_work fp4_bw_work_of(const fp4_call *call);

/* How many clusters a prepared call launches. */
int fp4_bw_clusters(const fp4_call *call);

#ifdef __cplusplus
}
#endif
#endif
