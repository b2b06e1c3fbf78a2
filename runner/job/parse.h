/* Parses a job file, with the files that it includes. */
#ifndef FP4_RUNNER_JOB_PARSE_H
#define FP4_RUNNER_JOB_PARSE_H

#include <stddef.h>
#include <stdio.h>

#include "quant/error.h"
#include "runner/job/diagnostics.h"
#include "runner/job/limits.h"

/* Parses the file that `diagnostics` names. Gives its text, with each included file in the place of
 * its @include, for free(); or NULL. */
char *fp4_job_parse(config_t *config, fp4_diagnostics *diagnostics);

/* Parses settings that come from no file, and so can include none. The error names no place. */
bool fp4_settings_parse(config_t *config, const char *text, fp4_error *err);

/* --- --set NAME=VALUE */

/* Changes the parsed job. NAME may be a path, as in timing.repeats. VALUE is written as in a job
 * file, though text needs no quotes. It wins over a layer's own setting too. */
void fp4_override(config_t *config, const char *assignment, fp4_diagnostics *diagnostics);

/* --- Reads a text file as editors save it. */

/* The file's text without a byte-order mark, for free(); UTF-16 and UTF-32 are turned into UTF-8.
 * Its bytes are taken off *room. NULL on failure, and the message leaves the path to the caller. */
char *fp4_text_file_read(const char *path, size_t *room, fp4_error *err);

/* --- Splits a job's text into tokens, each spelled so that every version of libconfig reads it
 * alike and truly. On their own they wrap large integers, take 010 for 8 or for 10, and drop all
 * that follows an unclosed comment. */

typedef enum {
    FP4_TOKEN_END,
    FP4_TOKEN_MARK, /* one of = : ; , ( ) [ ] { } */
    FP4_TOKEN_NAME,
    FP4_TOKEN_SCALAR,  /* a number, true or false */
    FP4_TOKEN_STRING,  /* its text is the value: no quotes, and no escapes */
    FP4_TOKEN_INCLUDE, /* likewise the path */
} fp4_token_kind;

typedef struct {
    const char *at; /* what is still to be read */
    int line;       /* of the token, or of the error */
    fp4_token_kind kind;
    const char *start; /* of the token in the text */
    char text[FP4_LONGEST_TEXT + 1];
} fp4_lexer;

/* Reads the next token. A new scanner has its text in `at`, and is on line 1. */
fp4_status fp4_next_token(fp4_lexer *lexer, fp4_error *err);

/* Whether a quote as word processors make them begins before `end`. */
bool fp4_has_curly_quote(const char *text, const char *end);

/* --- Checks the order and the number of a job's tokens, and writes them out for libconfig, whose
 * own word for any mistake is "syntax error". Arrays become lists, so that they may mix types, and
 * a trailing comma is dropped. */

/* A new one is zeroed, but for `out`. */
typedef struct {
    FILE *out;
    fp4_location *locations; /* where each line of `out` came from; the caller frees them */
    int location_count;

    enum { FP4_WANTS_ENTRY, FP4_WANTS_EQUALS, FP4_WANTS_VALUE, FP4_HAS_VALUE } state;
    struct {
        char bracket;
        fp4_location location;
        int entries, max_settings;
    } open[FP4_DEEPEST_NESTING + 1]; /* the first is the job itself */
    int depth, values;
    char name[FP4_LONGEST_WORD + 1]; /* of the latest setting */
    size_t text_length;              /* of the strings in a row that make the latest value */
    bool after_string;
} fp4_syntax;

/* Takes any token but an include. On failure, *place is where the mistake is. */
fp4_status fp4_syntax_take(fp4_syntax *syntax, const fp4_lexer *token, fp4_location *location,
                           fp4_error *err);

#endif
