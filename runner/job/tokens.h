/* Splits a job's text into tokens, each spelled so that every version of libconfig reads it alike
 * and truly. On their own they wrap large integers, take 010 for 8 or for 10, and drop all that
 * follows an unclosed comment. */
#ifndef FP4_RUNNER_JOB_TOKENS_H
#define FP4_RUNNER_JOB_TOKENS_H

#include "quant/error.h"
#include "runner/job/limits.h"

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
} fp4_scanner;

/* Reads the next token. A new scanner has its text in `at`, and is on line 1. */
fp4_status fp4_scan(fp4_scanner *scanner, fp4_error *err);

/* Whether a quote as word processors make them begins before `end`. */
bool fp4_has_curly_quote(const char *text, const char *end);

#endif
