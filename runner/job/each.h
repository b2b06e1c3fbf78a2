/* A layer's `each`: variables, whose values multiply. */
#ifndef FP4_RUNNER_JOB_EACH_H
#define FP4_RUNNER_JOB_EACH_H

#include "runner/job/values.h"

typedef struct {
    int variable_count;
    struct {
        const char *name, **values; /* no values: a range */
        int64_t first, count;
        int digits; /* that numbers are padded to, as in "00..29" */
    } variables[FP4_MOST_VARIABLES];
    int64_t combinations;
} fp4_each;

/* Without a `setting` there is one combination, of no variables. */
bool fp4_each_read(const fp4_reader *reader, const config_setting_t *setting, fp4_each *each);

/* The last variable changes fastest. */
fp4_variables fp4_each_combination(const fp4_each *each, int64_t index, fp4_arena *arena);

#endif
