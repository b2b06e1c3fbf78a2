/* What a back end provides. Each is a module, libfp4run-NAME.so, that exports
 * fp4_backend_table(); kernels/modules.h loads them. */
#ifndef FP4_KERNELS_BACKEND_H
#define FP4_KERNELS_BACKEND_H

#include <stddef.h>

#include "kernels/elementwise.h"
#include "kernels/fitting.h"
#include "kernels/records.h"
#include "quant/error.h"
#include "quant/metrics.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Raise it when anything in this header, or in one that it includes, changes shape. */
#define FP4_BACKEND_ABI 9

/* Asks a kernel for the variant that it expects to be fastest. */
enum { FP4_BEST_VARIANT = -1 };

/* Every part of a workspace begins at a multiple of this. */
enum { FP4_ALIGNMENT = 256 };

/* Takes room from the end of a layout that is `*used` bytes long, and gives its offset. */
static inline int64_t fp4_take_room(int64_t *used, int64_t bytes)
{
    const int64_t start = *used;
    *used += fp4_round_up(bytes, FP4_ALIGNMENT);
    return start;
}

typedef struct fp4_backend fp4_backend;

typedef struct {
    const fp4_backend *backend;
    char name[96], uuid[48], pci[24];
    char driver[96]; /* versions of what the back end runs on */
    int capability;  /* 90 for sm_90; 0 on the CPU */
    int processors;  /* multiprocessors, or threads on the CPU */
    int64_t memory_bytes;
    int64_t cache_bytes;               /* the last level */
    int64_t shared_bytes;              /* the most shared memory that one block can have */
    void *state;                       /* the back end's own */
    void *stream;                      /* for callers that have none of their own */
    int index;                         /* by which it was opened */
    struct fp4_allocator *allocator;   /* see kernels/pool.h */
    struct fp4_trials *trials;         /* see kernels/check/trial.h */
    struct fp4_tuning_choice *choices; /* see kernels/tuning.h */
    int choice_count;
    /* If set, the cpu back end calls it from any thread as long work advances. */
    void (*on_progress)(void);
} fp4_device;

/* Where work is queued: a stream of a device. One thread uses it at a time. Queueing cannot fail
 * loudly, so the first failure is kept here. */
typedef struct {
    const fp4_device *device;
    void *stream;
    int64_t launches; /* of kernels so far; on the CPU, passes over the data */
    fp4_error failure;
} fp4_queue;

/* How a kernel will do one problem. `table` and `state` are host memory for free(). */
typedef struct {
    int64_t weight_bytes;  /* device memory for the weights as the kernel reads them */
    int64_t scratch_bytes; /* and for all else; neither starts with any particular content */
    int64_t table_bytes;
    void *table; /* copied to the device once */
    void *state;
    bool lacks_memory;          /* on the host, for one of those two */
    int variant;                /* that was asked for */
    int variants;               /* how many the kernel has to choose from; 0 means one */
    char tiling[48];            /* in words, unless the kernel has describe() */
    bool needs_moderate_inputs; /* it would have refused a problem with extreme_inputs */
} fp4_plan;

/* On Hopper a kernel starts while earlier ones run. This says what of theirs it must wait for. */
typedef enum {
    FP4_INPUTS_PENDING,   /* the routing and the schedule are there */
    FP4_SCHEDULE_PENDING, /* the routing and the inputs are there */
    FP4_ALL_PENDING,
} fp4_pending;

/* Everything that the launches of one run need. Addresses are in device memory. */
typedef struct {
    fp4_queue *queue;
    const fp4_problem *problem;
    fp4_plan plan;
    fp4_group_list groups;
    fp4_router router; /* zeroed if the groups' rows are fixed */
    fp4_operand inputs;
    bool gathers; /* the inputs are tokens, and not yet the groups' rows */
    uint8_t *table, *weights, *scratch;
    void *output;
    uint32_t *flags; /* may be NULL */

    /* Set by the kernel's prepare(). */
    int variant;
    bool skips_scan;       /* bf16 inputs need none */
    bool can_leave_maxima; /* of its output, below */
    bool needs_schedule, schedule_can_route;
    bool
        routes_itself; /* from the ids, and the first GEMM then fills in the slots' rows if asked */

    /* If not NULL, gets the output's range, in as many parts as the device has multiprocessors. */
    fp4_range *output_partials;
    bool replaces_router;
    fp4_pending pending; /* when its inputs' packing starts */
} fp4_call;

static inline const int32_t *fp4_gathered_rows(const fp4_call *call)
{
    return call->gathers ? call->groups.rows.row_tokens : NULL;
}

/* One way to do a problem: a row of a back end's table. */
typedef struct {
    const char *name;
    double epsilon; /* the bound on its relative error against float64 */
    int rate;       /* the peak speed of its instructions, as a multiple of the baseline's */
    /* NULL if it fits the device, and the problem too if one is given; otherwise why not. */
    const char *(*refuses)(const fp4_device *device, const fp4_problem *problem);
    /* Depends on nothing but its arguments, so that runs repeat bit for bit. Start the plan with
     * its variant. */
    void (*plan)(fp4_queue *queue, const fp4_problem *problem, fp4_plan *plan);

    /* These queue work, in this order, with a finish() after the first. They write the kernel's own
     * layouts, from converted operands or straight from bf16 under a plain recipe. A kernel that
     * lacks the first two reads converted operands as they are. */
    void (*pack_weights)(const fp4_call *call);
    void (*pack_inputs)(const fp4_call *call);
    void (*multiply)(const fp4_call *call);

    /* Makes a run's choices, before any of those. It allocates nothing. May be NULL. */
    void (*prepare)(fp4_call *call);
    /* Queues the schedules of a layer's one or two calls, which all rows that have this function
     * can do for each other. If it `routes`, that is in the same launch. It comes before their
     * pack_inputs(). */
    void (*schedule)(const fp4_call *const *calls, int count, bool routes);
    /* After a run, waits for it and says which tiling it took. May be NULL. */
    fp4_status (*describe)(const fp4_call *call, char tiling[48], fp4_error *err);

    /* Its layouts and its plan depend on every group's M, it adds no bias, it lacks the clamped
     * activation, and its rows have no padding between them. */
    bool needs_fixed_sizes;
    bool takes_mixed;    /* operands that are not both in one FP4 format, and only those */
    bool reads_partials; /* of bf16 inputs, and finds their scalings from those itself */
    bool needs_trial;    /* it has never run on its hardware, so each device tries it first */
} fp4_kernel;

/* Work to be timed. A sample is the mean of `turns` calls of run(). A GPU replays turns 0 to
 * turns - 1 for every sample, and the CPU counts on. */
typedef struct {
    void (*run)(void *context, int turn);
    void *context;
    int turns, warmup, repeats;
    bool sustained; /* more follows at once, so the device gets no rest */
} fp4_timed;

/* What holds a device's clock down. */
enum {
    FP4_THROTTLE_POWER = 1,
    FP4_THROTTLE_HEAT = 2,
    FP4_THROTTLE_HARDWARE = 4, /* the board's own brake, for heat or a weak power supply */
    FP4_THROTTLE_SETTING = 8,  /* someone has capped the clock */
};

/* A device's sensors. A figure that it cannot give is NaN. */
typedef struct {
    double clock_mhz, power_w, temperature_c;
    unsigned throttle;
} fp4_reading;

struct fp4_backend {
    int abi;
    const char *name;
    const fp4_kernel *const *kernels;   /* fastest first, then NULL */
    const fp4_kernel *const *baselines; /* the vendor's unquantized GEMMs, then NULL */
    const fp4_kernel *mixed;            /* takes any mixed operands, where no other kernel does */

    /* How many devices there are; if none, *why says why. */
    int (*count)(fp4_error *why);
    /* A device's UUID, without starting it. NULL where devices have none. */
    void (*identify)(int index, char uuid[48]);
    /* Makes a device the calling thread's current one, as open() and all queued work need. Gives
     * the one that was current before. */
    int (*select)(int index);
    fp4_status (*open)(int index, int threads, fp4_device *device, fp4_error *err);
    void (*close)(fp4_device *device);

    /* Any thread may call these. sense() is NULL in a back end that has no sensors. */
    int64_t (*free_bytes)(const fp4_device *device);
    fp4_reading (*sense)(const fp4_device *device);

    /* Any thread may call these, and they have finished when they return. Allocations are aligned
     * to 64 bytes or more, and are NULL if there is no room. Staging is the host memory that
     * transfers are fastest with. */
    void *(*alloc)(const fp4_device *device, size_t bytes);
    void (*release)(const fp4_device *device, void *memory);
    void *(*alloc_staging)(const fp4_device *device, size_t bytes);
    void (*release_staging)(const fp4_device *device, void *memory);
    fp4_status (*upload)(const fp4_device *device, void *to, const void *from, size_t bytes,
                         fp4_error *err);
    fp4_status (*download)(const fp4_device *device, void *to, const void *from, size_t bytes,
                           fp4_error *err);
    /* An upload from staging in two halves, between which the thread can do other work. */
    fp4_status (*start_upload)(const fp4_device *device, void *to, const void *from, size_t bytes,
                               fp4_error *err);
    fp4_status (*finish_upload)(const fp4_device *device, fp4_error *err);

    /* These, and the kernels, queue work on device memory. They allocate nothing, and on a GPU wait
     * for nothing. */
    void (*fill)(fp4_queue *queue, void *memory, int byte, size_t bytes);
    void (*copy)(fp4_queue *queue, void *to, const void *from, size_t bytes);
    /* Routes, and fills an operand's row_amax and partials, in one launch. Either may be NULL. The
     * scan is of the values as rotated by `hadamard`, or else of a converted operand's scales. */
    void (*route_and_scan)(fp4_queue *queue, const fp4_router *router, const fp4_operand *operand,
                           int hadamard);
    /* Raises the flags that a scan's partials call for, of those in `wanted`. If `sets`, it also
     * fills the operand's scalings from them. Without partials, it goes by the scalings' amax. */
    void (*reduce_scan)(fp4_queue *queue, const fp4_operand *operand, bool sets, uint32_t *flags,
                        uint32_t wanted);
    /* Fills `to` under its rule, with its scalings. A `hadamard` of 0 rotates nothing. */
    void (*convert)(fp4_queue *queue, const fp4_operand *from, const fp4_operand *to, int hadamard);
    void (*combine)(fp4_queue *queue, const fp4_combiner *combiner);
    /* Fills the sender's slot_ranks, which its router must have sorted before records are packed.
     */
    void (*address)(fp4_queue *queue, const fp4_sender *sender);
    void (*pack_records)(fp4_queue *queue, const fp4_records *records, const fp4_sender *sender);
    void (*unpack_records)(fp4_queue *queue, const fp4_records *records, int32_t *ids,
                           float *weights);
    void (*map)(fp4_queue *queue, const fp4_map *map);
    /* The errors of each row: of a conversion, and of an output. */
    void (*measure)(fp4_queue *queue, const fp4_operand *from, const fp4_operand *to, int hadamard,
                    fp4_errors *rows);
    void (*compare)(fp4_queue *queue, const float *exact, const void *got, fp4_type type,
                    int64_t count, int64_t columns, fp4_errors *rows);
    /* Waits for the queue, and reports its first failure since the last such call. */
    fp4_status (*finish)(fp4_queue *queue, fp4_error *err);

    /* Names what this thread does until end_range(), for the vendor's profiler. Ranges nest. */
    void (*begin_range)(const char *name);
    void (*end_range)(void);

    /* Fills samples_us[repeats] by the device's own clock, and finishes. */
    fp4_status (*time)(fp4_queue *queue, const fp4_timed *work, double *samples_us, fp4_error *err);

    /* Solves a GPTQ problem, and finishes. NULL in a back end that leaves that to the CPU. */
    fp4_status (*fit)(fp4_queue *queue, fp4_fitting *fitting, fp4_error *err);
};

__attribute__((visibility("default"))) const fp4_backend *fp4_backend_table(void);

#ifdef __cplusplus
}
#endif
#endif
