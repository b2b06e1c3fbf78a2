/* Reads a text file as editors save it. */
#ifndef FP4_RUNNER_JOB_ENCODING_H
#define FP4_RUNNER_JOB_ENCODING_H

#include <stddef.h>

#include "quant/error.h"

/* The file's text without a byte-order mark, for free(); UTF-16 and UTF-32 are turned into UTF-8.
 * Its bytes are taken off *room. NULL on failure, and the message leaves the path to the caller. */
char *fp4_text_file_read(const char *path, size_t *room, fp4_error *err);

#endif
