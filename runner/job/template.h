/* Fills in the variables, written {name}, in a job's strings. "{{" stands for a plain brace. */
#ifndef FP4_RUNNER_JOB_TEMPLATE_H
#define FP4_RUNNER_JOB_TEMPLATE_H

#include <stdbool.h>

#include "quant/error.h"

enum { FP4_MAX_VARIABLES = 8 };

typedef struct {
    int count;
    const char *names[FP4_MAX_VARIABLES], *values[FP4_MAX_VARIABLES];
} fp4_variables;

/* Returns text that the caller frees, or NULL with *err set. With `keep_g` the result is still a
 * template, whose only variable is {g}. */
char *fp4_template_fill(const char *text, const fp4_variables *variables, bool keep_g,
                        fp4_error *err);

/* These two take what fp4_template_fill() gave with `keep_g`. */
bool fp4_template_has_g(const char *text);
char *fp4_template_fill_g(const char *text, int g);

#endif
