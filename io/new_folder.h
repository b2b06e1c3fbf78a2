/* A folder that is built under a temporary name, and renamed only when it is complete. */
#ifndef FP4_IO_NEW_FOLDER_H
#define FP4_IO_NEW_FOLDER_H

#include <jansson.h>
#include <stdint.h>

#include "quant/error.h"

/* How much of a file is in memory at a time. */
enum { FP4_EXPORT_CHUNK = 4 << 20 };

typedef struct {
    char *path, *temporary;
} fp4_new_folder;

typedef struct {
    char *path; /* its final path, for messages */
    int fd;
} fp4_new_file;

/* Returns FP4_ERR_INPUT if anything is at `path`. Call fp4_folder_end() whatever the status. */
fp4_status fp4_folder_begin(const char *path, fp4_new_folder *folder, fp4_error *err);

/* Renames the folder to its final path if `status` is FP4_OK, and otherwise removes it. Returns the
 * overall status. */
fp4_status fp4_folder_end(fp4_new_folder *folder, fp4_status status, fp4_error *err);

/* Creates a file in the folder. Call fp4_file_end() whatever the status. */
fp4_status fp4_file_begin(const fp4_new_folder *folder, const char *name, fp4_new_file *file,
                          fp4_error *err);

/* Syncs the file if `status` is FP4_OK, and closes it. Returns the overall status. */
fp4_status fp4_file_end(fp4_new_file *file, fp4_status status, fp4_error *err);

fp4_status fp4_folder_put_json(const fp4_new_folder *folder, const char *name, const json_t *value,
                               fp4_error *err);

#endif
