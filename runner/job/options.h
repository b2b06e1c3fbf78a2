/* Every setting of a job file. One table drives the parser, its defaults and the manual. */
#ifndef FP4_RUNNER_JOB_OPTIONS_H
#define FP4_RUNNER_JOB_OPTIONS_H

#include <libconfig.h>
#include <stddef.h>

#include "quant/recipe.h"

/* A choice is stored as its index in the option's list, so these enums follow the lists' order. */
typedef enum { FP4_GEMM, FP4_GROUPED_GEMM, FP4_DUAL_GEMM, FP4_MLP } fp4_op;
enum { FP4_CACHE_COLD, FP4_CACHE_WARM };
enum { FP4_SHARE, FP4_REPLICATE, FP4_EXPERTS };
enum { FP4_CONTIGUOUS, FP4_BALANCED };
enum { FP4_SUMS_FP32, FP4_SUMS_BF16 };
enum { FP4_HALVES, FP4_INTERLEAVED };
enum { FP4_CALIBRATED = -1, FP4_FROM_CHECKPOINT = -2 }; /* in place of a static maximum */
enum { FP4_SAVE_OUTPUT = 1, FP4_SAVE_QUANTIZED = 2 };

extern const char *const fp4_op_names[], *const fp4_cache_names[];

typedef struct {
    const char *name;
    const fp4_recipe *weights, *inputs;
    int hadamard;
    bool shared_scale, may_fall_back;
    double input_amax, middle_amax; /* static maxima; 0 to measure each input's own */
} fp4_named_recipe;

/* The rules in a job's `accept`. A limit of 0 is not checked. */
typedef struct {
    bool enabled, equal_checksums;
    double min_speed, min_tflops, max_temperature;
} fp4_accept_rules;

/* A cluster that one device stands in for. */
typedef struct {
    int64_t ranks;             /* 0 if there is none */
    double bandwidth, latency; /* in GB/s and microseconds */
} fp4_estimate;

/* A layer's settings start as a copy of the job's. A text that was not given is NULL. */
typedef struct {
    const config_setting_t *source; /* for messages */
    const char *output;
    int64_t seed;
    int distribute, placement, sums;
    fp4_estimate estimate;
    fp4_accept_rules accept;

    const fp4_named_recipe *recipes;
    int recipe_count;
    int output_type, save;
    bool accuracy, shared_scale;
    struct {
        int64_t warmup, repeats; /* `repeats` is 0 if there is no `timing` */
        int cache;
        bool baseline;
        double duration;
    } timing;

    const char *name;
    int op, activation;
    /* These tensor names may still contain {g}, for the group's number. */
    const char *input, *weight, *gate, *up, *gate_up, *down, *calibration, *topk_weights;
    const char *bias, *gate_bias, *up_bias, *gate_up_bias, *down_bias;
    const char *topk_ids;
    int gate_up_order;
    bool transposed;
    int64_t groups; /* 0 if not given */
    struct {
        const char *tensor;
        const int64_t *counts;
        int64_t groups; /* the length of `counts`, or how many groups to draw */
        double skew;
    } rows;

    struct {
        const char *name, *base, *weights, *inputs;
        int64_t hadamard;
        bool shared_scale;
        int fallback;
        double input_amax, middle_amax;
    } recipe; /* the group in `recipes` that is being read */
} fp4_settings;

typedef enum {
    FP4_IN_JOB = 1,
    FP4_IN_LAYER = 2,
    FP4_IN_TIMING = 4,
    FP4_IN_ROWS = 8,
    FP4_IN_RECIPE = 16,
    FP4_IN_ACCEPT = 32,
    FP4_IN_ESTIMATE = 64,
} fp4_scope;

typedef enum {
    FP4_OPTION_TEXT,
    FP4_OPTION_NAME,
    FP4_OPTION_TENSOR,
    FP4_OPTION_INTEGER,
    FP4_OPTION_REAL,
    FP4_OPTION_AMAX, /* a real, or "calibrated" */
    FP4_OPTION_BOOL,
    FP4_OPTION_CHOICE,
    FP4_OPTION_CHOICES, /* any number of choices, stored as a bit mask */
    FP4_OPTION_RECIPES,
    FP4_OPTION_TIMING,
    FP4_OPTION_ROWS,
    FP4_OPTION_ACCEPT,
    FP4_OPTION_ESTIMATE,
    FP4_OPTION_STRUCTURE, /* read by job.c, and not through the table */
} fp4_option_kind;

typedef struct {
    const char *name;
    unsigned scopes;
    fp4_option_kind kind;
    size_t offset; /* in fp4_settings */
    const char *help;
    const char *initial; /* the default, written as in a job file */
    bool required;
    const char *const *choices;
    int64_t min, max;
} fp4_option;

/* Ends with a row whose name is NULL. */
extern const fp4_option fp4_options[];

/* Finds an option by name in any of those scopes. Returns NULL if there is none. */
const fp4_option *fp4_option_find(const char *name, unsigned scopes);

#endif
