/* Reads a checkpoint's JSON. Its size is limited, because Jansson needs up to 300 bytes of memory
 * for a value that takes 3 bytes of text. */
#ifndef FP4_IO_JSON_H
#define FP4_IO_JSON_H

#include <jansson.h>
#include <stdint.h>

#include "quant/error.h"

enum {
    FP4_LONGEST_JSON = 100000000,  /* the safetensors library's own limit on a header */
    FP4_MAX_JSON_VALUES = 2000000, /* a tensor takes 8 values in a header, and 1 in an index */
};

typedef enum {
    FP4_JSON_STRICT, /* as the safetensors library reads it: the standard, and no key twice */
    FP4_JSON_PYTHON, /* see fp4_json_load() */
} fp4_json_dialect;

/* Parses a byte range of a file. On FP4_OK the caller releases *value with json_decref(), unless it
 * is NULL: then the text is not JSON, and *why says where. */
fp4_status fp4_json_read(int fd, const char *path, int64_t offset, int64_t length,
                         fp4_json_dialect dialect, json_t **value, json_error_t *why,
                         fp4_error *err);

/* Parses a file that holds one JSON object, with or without a byte-order mark. The caller releases
 * *object with json_decref(). What Python writes and Jansson cannot hold, such as Infinity, NaN or
 * an integer of over 64 bits, becomes a marked string. */
fp4_status fp4_json_load(const char *path, json_t **object, fp4_error *err);

/* A file's text for `value`, in which marked strings are again what they were. The caller frees
 * it. */
char *fp4_json_format(const json_t *value);

#endif
