/* JSON from a checkpoint, within limits: Jansson needs up to 300 bytes for a value of 3. */
#ifndef FP4_IO_JSON_H
#define FP4_IO_JSON_H

#include <jansson.h>
#include <stdint.h>

#include "quant/error.h"

enum {
    FP4_LONGEST_JSON = 100000000,  /* the safetensors library's own limit on a header */
    FP4_MAX_JSON_VALUES = 2000000, /* a tensor has 8 in a header, and 1 in an index */
};

/* Parses a part of a file. On FP4_OK, *value is for json_decref(), or is NULL and *why says where
 * the text is no JSON. */
fp4_status fp4_json_read(int fd, const char *path, int64_t offset, int64_t length, size_t flags,
                         json_t **value, json_error_t *why, fp4_error *err);

/* The object in a JSON file, for json_decref(). It may have a byte-order mark. */
fp4_status fp4_json_load(const char *path, json_t **object, fp4_error *err);

#endif
