/* Turns a job's text into libconfig's tree: the job file, the files that it includes, and --set. */
#ifndef FP4_RUNNER_JOB_PARSE_H
#define FP4_RUNNER_JOB_PARSE_H

#include <stddef.h>
#include <stdio.h>

#include "quant/error.h"
#include "runner/job/diagnostics.h"
#include "runner/job/limits.h"

/* Parses the file that `diagnostics` names. Returns its text with each @include replaced by the
 * included file, which the caller frees, or NULL on failure. */
char *fp4_job_parse(config_t *config, fp4_diagnostics *diagnostics);

/* Parses settings that come from no file, and so can include none. The error has no location. */
bool fp4_settings_parse(config_t *config, const char *text, fp4_error *err);

/* Applies one --set NAME=VALUE to the parsed job. NAME may be a path, as in timing.repeats. VALUE
 * is written as in a job file, though text needs no quotes. It overrides a layer's own setting
 * too. */
void fp4_override(config_t *config, const char *assignment, fp4_diagnostics *diagnostics);

/* Reads a text file as editors save it: drops a byte-order mark, and converts UTF-16 and UTF-32 to
 * UTF-8. Subtracts the file's size from *room, and fails if it is larger. Returns text that the
 * caller frees, or NULL with a message to which the caller adds the path. */
char *fp4_text_file_read(const char *path, size_t *room, fp4_error *err);

/* --- The lexer splits a job's text into tokens, and respells each so that every version of
 * libconfig reads it correctly. Left alone, some versions wrap large integers, read 010 as 8 and
 * others as 10, and drop all that follows an unclosed comment. */

typedef enum {
    FP4_TOKEN_END,
    FP4_TOKEN_MARK, /* one of = : ; , ( ) [ ] { } */
    FP4_TOKEN_NAME,
    FP4_TOKEN_SCALAR,  /* a number, true or false */
    FP4_TOKEN_STRING,  /* its text is the value: no quotes, and no escapes */
    FP4_TOKEN_INCLUDE, /* its text is the path, in the same form */
} fp4_token_kind;

typedef struct {
    const char *at; /* what is still to be read */
    int line;       /* of the token, or of the error */
    fp4_token_kind kind;
    const char *start; /* of the token in the text */
    char text[FP4_LONGEST_TEXT + 1];
} fp4_lexer;

/* Reads the next token. Initialize a lexer as {.at = text, .line = 1}. */
fp4_status fp4_next_token(fp4_lexer *lexer, fp4_error *err);

/* Whether a curly quote, as word processors make them, begins between `text` and `end`. */
bool fp4_has_curly_quote(const char *text, const char *end);

/* --- The syntax checker verifies the order and the number of a job's tokens, because libconfig
 * reports every mistake as just "syntax error". It then writes the tokens out for libconfig. Arrays
 * become lists, so that they may mix types, and a trailing comma is dropped. */

/* Initialize one with `out` set and the rest zeroed. */
typedef struct {
    FILE *out;
    fp4_location *locations; /* where each line of `out` came from; the caller frees them */
    int location_count;

    enum { FP4_WANTS_ENTRY, FP4_WANTS_EQUALS, FP4_WANTS_VALUE, FP4_HAS_VALUE } state;
    struct {
        char bracket;
        fp4_location location;
        int entries, max_settings;
    } open[FP4_DEEPEST_NESTING + 1]; /* the open brackets; entry 0 is the job itself */
    int depth, values;
    char name[FP4_LONGEST_WORD + 1]; /* of the latest setting */
    size_t text_length; /* of the adjacent strings that are joined into the latest value */
    bool after_string;
} fp4_syntax;

/* Takes the next token, which must not be an include. On failure, *location is the mistake's. */
fp4_status fp4_syntax_take(fp4_syntax *syntax, const fp4_lexer *token, fp4_location *location,
                           fp4_error *err);

#endif
