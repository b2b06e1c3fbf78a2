/* Checks the order and the number of a job's tokens, and writes them out for libconfig, whose own
 * word for any mistake is "syntax error". Arrays become lists, so that they may mix types, and a
 * trailing comma is dropped. */
#ifndef FP4_RUNNER_JOB_SYNTAX_H
#define FP4_RUNNER_JOB_SYNTAX_H

#include <stdio.h>

#include "runner/job/diagnostics.h"
#include "runner/job/tokens.h"

/* A new one is zeroed, but for `out`. */
typedef struct {
    FILE *out;
    fp4_place *places; /* where each line of `out` came from; the caller frees them */
    int place_count;

    enum { FP4_WANTS_ENTRY, FP4_WANTS_EQUALS, FP4_WANTS_VALUE, FP4_HAS_VALUE } state;
    struct {
        char bracket;
        fp4_place place;
        int entries, most_settings;
    } open[FP4_DEEPEST_NESTING + 1]; /* the first is the job itself */
    int depth, values;
    char name[FP4_LONGEST_WORD + 1]; /* of the latest setting */
    size_t text_length;              /* of the strings in a row that make the latest value */
    bool after_string;
} fp4_syntax;

/* Takes any token but an include. On failure, *place is where the mistake is. */
fp4_status fp4_syntax_take(fp4_syntax *syntax, const fp4_scanner *token, fp4_place *place,
                           fp4_error *err);

#endif
