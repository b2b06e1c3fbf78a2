/* Limits on a job, besides FP4_MAX_ITEMS, FP4_MAX_GROUPS and FP4_NAME_SIZE. Each is far above real
 * use, and is checked before the memory or the time that it bounds is spent. */
#ifndef FP4_RUNNER_JOB_LIMITS_H
#define FP4_RUNNER_JOB_LIMITS_H

enum {
    FP4_MAX_JOB_BYTES = 64 << 20, /* with all that it includes */
    FP4_MAX_INCLUDES = 10000,
    FP4_DEEPEST_INCLUDE = 10,
    FP4_DEEPEST_NESTING = 32,
    FP4_MAX_VALUES = 4000000,
    /* These two are small because libconfig's time is quadratic in the settings of one group. */
    FP4_MAX_SETTINGS = 256,
    FP4_MAX_INPUTS = 10000,
    FP4_MAX_RECIPES = 1000,
    FP4_MAX_JOB_GROUPS = 4000000, /* of all layers together */
    FP4_MAX_EXPANDED_GIB = 2,     /* of settings, once every layer and group has its own */
    FP4_LONGEST_WORD = 255,
    FP4_LONGEST_TEXT = 4095, /* also once its variables are filled in */
};

#endif
