/* What a back end provides. Each is a module, libfp4run-NAME.so, that exports
 * fp4_backend_table(); kernels/device.h loads them. */
#ifndef FP4_KERNELS_BACKEND_H
#define FP4_KERNELS_BACKEND_H

#include <stddef.h>

#include "kernels/elementwise.h"
#include "kernels/problem.h"
#include "quant/error.h"
#include "quant/metrics.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Raise it when anything in this header or in problem.h changes shape. */
#define FP4_BACKEND_ABI 3

/* Asks a kernel for the variant that it expects to be fastest. */
enum { FP4_BEST_VARIANT = -1 };

typedef struct fp4_backend fp4_backend;

typedef struct {
    const fp4_backend *backend;
    char name[96], uuid[48], pci[24];
    char driver[96]; /* versions of what the back end runs on */
    int capability;  /* 90 for sm_90; 0 on the CPU */
    int processors;  /* multiprocessors, or threads on the CPU */
    int64_t memory_bytes;
    int64_t cache_bytes;  /* the last level */
    int64_t shared_bytes; /* the most shared memory that one block can have */
    void *state;          /* the back end's own */
    int index;            /* by which it was opened */
} fp4_device;

/* How a kernel will do one problem. `table` and `state` are host memory for free(). */
typedef struct {
    int64_t weight_bytes;  /* device memory for the weights as the kernel reads them */
    int64_t scratch_bytes; /* and for all else; neither starts with any particular content */
    int64_t table_bytes;
    void *table; /* copied to the device once */
    void *state;
    int variants;    /* how many ways the kernel had to choose from; 0 means one */
    char tiling[48]; /* the chosen one, in words */
} fp4_plan;

/* Everything that a launch needs. */
typedef struct {
    const fp4_device *device;
    const fp4_problem *problem;
    fp4_plan plan;
    uint8_t *table, *weights, *scratch; /* on the device */
    void *output;                       /* likewise */
} fp4_call;

/* One way to do a problem. The last three functions queue work, and are called in this order,
 * with a finish() before multiply() whenever the weights have changed. */
typedef struct {
    const char *name;
    double epsilon; /* the bound on its relative error against float64 */
    int rate;       /* the peak speed of its instructions, as a multiple of the baseline's */
    /* NULL if it fits the device, and the problem too if one is given; otherwise why not. */
    const char *(*refuses)(const fp4_device *device, const fp4_problem *problem);
    /* Depends on nothing but its arguments, so that runs repeat bit for bit. */
    void (*plan)(const fp4_device *device, const fp4_problem *problem, int variant, fp4_plan *plan);
    void (*quantize_weights)(const fp4_call *call);
    void (*quantize_inputs)(const fp4_call *call);
    void (*multiply)(const fp4_call *call);
    bool finds_own_maxima; /* quantize_inputs() reads nothing that the scan wrote */
    bool needs_trial;      /* it has never run on its hardware, so each device tries it first */
} fp4_kernel;

/* Work to be timed. A sample is the mean of `turns` calls of run(). A GPU replays turns 0 to
 * turns - 1 for every sample, and the CPU counts on. */
typedef struct {
    void (*run)(const void *context, int turn);
    const void *context;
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
    const fp4_kernel *const *baselines; /* the vendor's unquantized routes, then NULL */
    const fp4_kernel
        *mixed; /* quantizes nothing, and multiplies bf16 or converted operands of any kind */

    /* How many devices there are; if none, *why says why. */
    int (*count)(fp4_error *why);
    /* A device's UUID, without starting it. NULL where devices have none. */
    void (*identify)(int index, char uuid[48]);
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

    /* These, and the kernels, queue work on device memory in order, from the thread that opened
     * the device or last called attach(). finish() waits for it and reports the first failure. */
    void (*attach)(const fp4_device *device);
    void (*fill)(const fp4_device *device, void *memory, int byte, size_t bytes);
    void (*copy)(const fp4_device *device, void *to, const void *from, size_t bytes);
    /* Raises each matrix's range, which starts at zero, and fills its row_amax. Of converted
     * operands it takes only MXFP4. */
    void (*scan)(const fp4_device *device, const fp4_operand *operand);
    /* Writes a scanned operand in the canonical layout. */
    void (*quantize)(const fp4_device *device, const fp4_operand *operand, fp4_format format,
                     uint8_t *out);
    /* Raises the amax of ranges[matrix] to that of the rotated matrix. */
    void (*scan_rotated)(const fp4_device *device, const fp4_operand *operand, int hadamard,
                         fp4_range *ranges);
    /* Fills the converted operand `to`. A `hadamard` of 0 rotates nothing. */
    void (*convert)(const fp4_device *device, const fp4_operand *from, const fp4_operand *to,
                    fp4_rule rule, int hadamard);
    /* The errors of each row: of that conversion, and of an output. */
    void (*measure)(const fp4_device *device, const fp4_operand *from, const fp4_operand *to,
                    int hadamard, fp4_errors *rows);
    void (*compare)(const fp4_device *device, const float *exact, const void *got, fp4_type type,
                    int64_t count, int64_t columns, fp4_errors *rows);
    void (*map)(const fp4_device *device, const fp4_step *step);
    fp4_status (*finish)(const fp4_device *device, fp4_error *err);

    /* Names what this thread does until end_range(), for the vendor's profiler. Ranges nest. */
    void (*begin_range)(const char *name);
    void (*end_range)(void);

    /* Fills samples_us[repeats] by the device's own clock, and finishes. */
    fp4_status (*time)(const fp4_device *device, const fp4_timed *work, double *samples_us,
                       fp4_error *err);
};

__attribute__((visibility("default"))) const fp4_backend *fp4_backend_table(void);

#ifdef __cplusplus
}
#endif
#endif
