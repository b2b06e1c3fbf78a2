/* Every setting of a job file. One table drives the parser, its defaults and the manual. */
#ifndef FP4_RUNNER_JOB_OPTIONS_H
#define FP4_RUNNER_JOB_OPTIONS_H

#include <libconfig.h>
#include <stddef.h>

#include "quant/recipe.h"

/* A choice is stored as its place in the option's list, so these follow the lists' order. */
typedef enum { FP4_GEMM, FP4_GROUPED_GEMM, FP4_DUAL_GEMM } fp4_op;
enum { FP4_CACHE_COLD, FP4_CACHE_WARM };
enum { FP4_SAVE_OUTPUT = 1, FP4_SAVE_QUANTIZED = 2 };

extern const char *const fp4_op_names[], *const fp4_cache_names[];

typedef struct {
    const char *name;
    const fp4_recipe *base;
} fp4_named_recipe;

/* A layer's settings start as a copy of the job's. A text that was not given is NULL. */
typedef struct {
    const config_setting_t *source; /* for messages */
    const char *output;
    int64_t seed;
    int distribute;

    const fp4_named_recipe *recipes;
    int recipe_count;
    int output_type, save;
    bool accuracy;
    struct {
        int64_t warmup, repeats; /* no repeats: there is no `timing` */
        int cache;
        bool baseline;
    } timing;

    const char *name;
    int op, activation;
    const char *input, *weight, *gate, *up; /* templates of {g} */
    int64_t groups;                         /* 0 if not given */
    struct {
        const char *tensor;
        const int64_t *counts;
        int64_t groups; /* of `counts`, or to draw */
        double skew;
    } rows;

    struct {
        const char *name, *base;
    } recipe; /* the group in `recipes` that is being read */
} fp4_settings;

typedef enum {
    FP4_IN_JOB = 1,
    FP4_IN_LAYER = 2,
    FP4_IN_TIMING = 4,
    FP4_IN_ROWS = 8,
    FP4_IN_RECIPE = 16,
} fp4_scope;

typedef enum {
    FP4_OPTION_TEXT,
    FP4_OPTION_NAME,
    FP4_OPTION_TENSOR,
    FP4_OPTION_INTEGER,
    FP4_OPTION_REAL,
    FP4_OPTION_BOOL,
    FP4_OPTION_CHOICE,
    FP4_OPTION_CHOICES, /* any number of them, as bits */
    FP4_OPTION_RECIPES,
    FP4_OPTION_TIMING,
    FP4_OPTION_ROWS,
    FP4_OPTION_STRUCTURE, /* job.c reads it */
} fp4_option_kind;

typedef struct {
    const char *name;
    unsigned scopes;
    fp4_option_kind kind;
    size_t offset; /* in fp4_settings */
    const char *help;
    const char *initial; /* as a job file would have it */
    bool required;
    const char *const *choices;
    int64_t least, most;
} fp4_option;

/* Ends with a row whose name is NULL. */
extern const fp4_option fp4_options[];

/* NULL if none of those scopes has it. */
const fp4_option *fp4_option_find(const char *name, unsigned scopes);

#endif
