#include "runner/job/parse.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "quant/alloc.h"
#include "runner/job/limits.h"

enum { PIECE = 1 << 16, WIDEST_UNIT = 4 };

static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";

/* Reads up to `max` + 1 bytes, so that the caller can detect too much text even from a pipe, which
 * has no size. The bytes are followed by zeros. */
static char *read_bytes(FILE *file, size_t max, size_t *length)
{
    char *bytes = NULL;
    size_t capacity = 0;
    for (*length = 0; *length == capacity && *length <= max;) {
        capacity = capacity > max / 2 ? max + 1 : 2 * capacity + PIECE;
        bytes = fp4_resize(bytes, capacity + WIDEST_UNIT);
        *length += fread(bytes + *length, 1, capacity - *length, file);
    }
    memset(bytes + *length, 0, WIDEST_UNIT);
    return bytes;
}

/* Names the encoding if it is UTF-16 or UTF-32, and otherwise returns NULL. A job begins with a
 * byte-order mark or with ASCII, so its first four bytes are enough to tell. */
static const char *wide_encoding(const unsigned char *start, size_t length)
{
    const bool little = (start[0] == 0xFF && start[1] == 0xFE) || (start[0] && !start[1]);
    if (length < WIDEST_UNIT) return NULL;
    if (little) return start[2] || start[3] ? "UTF-16LE" : "UTF-32LE";
    if (!start[0] && !start[1]) return "UTF-32BE";
    return !start[0] || (start[0] == 0xFE && start[1] == 0xFF) ? "UTF-16BE" : NULL;
}

/* Replaces *bytes with their UTF-8. Returns false if they are not valid in that encoding. */
static bool convert(const char *encoding, char **bytes, size_t *length)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) return false;
    size_t left = *length, room = 2 * left;
    char *text = fp4_calloc(room + 1, 1), *from = *bytes, *to = text;
    const bool converted = iconv(converter, &from, &left, &to, &room) != (size_t)-1;
    iconv_close(converter);
    free(converted ? *bytes : text);
    if (!converted) return false;
    *bytes = text;
    *length = to - text;
    return true;
}

static fp4_status decode(char **bytes, size_t length, fp4_error *err)
{
    const char *encoding = wide_encoding((unsigned char *)*bytes, length);
    if ((encoding && !convert(encoding, bytes, &length)) || strlen(*bytes) < length ||
        **bytes == '\211')
        return fp4_fail(err, FP4_ERR_INPUT, "it is not UTF-8 or UTF-16 text; name a job file");
    const size_t mark = strlen(BYTE_ORDER_MARK);
    if (strncmp(*bytes, BYTE_ORDER_MARK, mark) == 0)
        memmove(*bytes, *bytes + mark, length - mark + 1);
    return FP4_OK;
}

char *fp4_text_file_read(const char *path, size_t *room, fp4_error *err)
{
    struct stat about = {0};
    FILE *file = fopen(path, "rb");
    if (!file) return fp4_fail(err, NULL, "%s; name a job file", strerror(errno));
    fstat(fileno(file), &about);
    size_t length = about.st_size;
    char *bytes = length > *room ? NULL : read_bytes(file, *room, &length);
    fp4_status status = FP4_ERR_INPUT;
    if (!bytes || length > *room)
        fp4_error_set(err,
                      "the job is larger than %d MiB; name a job file, or shorten it with `each`",
                      FP4_MAX_JOB_BYTES >> 20);
    else if (ferror(file))
        fp4_error_set(err, "%s; name a job file", strerror(errno));
    else
        status = decode(&bytes, length, err);
    fclose(file);
    if (!status) {
        *room -= length;
        return bytes;
    }
    free(bytes);
    return NULL;
}
