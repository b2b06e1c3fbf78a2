/* Text for messages and reports. These functions only format; they print nothing. */
#ifndef FP4_IO_TEXT_H
#define FP4_IO_TEXT_H

#include <stdbool.h>
#include <stdio.h>

/* Returned by value, so that it can stand in an argument list. */
typedef struct {
    char text[32];
} fp4_short_text;

/* Replaces control characters and bytes that are not UTF-8, so that a file's text cannot steer a
 * terminal or break a JSON document. Returns `text`. */
char *fp4_make_printable(char *text);

/* Formats a size, such as "1.5 GiB". */
fp4_short_text fp4_format_bytes(double bytes);

/* Formats a count with its noun, such as "1 layer" or "2 layers". */
fp4_short_text fp4_format_count(long long count, const char *noun);

bool fp4_starts_with(const char *text, const char *start);
bool fp4_ends_with(const char *text, const char *end);

/* Whether the text matches any of the shell patterns, whose list ends with NULL. */
bool fp4_matches_any(const char *text, const char *const *patterns);

/* Compares two `char *` by their texts, for qsort() and bsearch(). */
int fp4_compare_texts(const void *a, const void *b);

/* A FILE that writes into memory. After fp4_close_text(), the caller frees *text. A lack of memory
 * is handled as in quant/alloc.h, so neither call can fail. */
FILE *fp4_open_text(char **text, size_t *size);
void fp4_close_text(FILE *out);

#endif
