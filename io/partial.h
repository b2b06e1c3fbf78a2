/* A file that is written under a temporary name, and takes its real one only when it is whole. */
#ifndef FP4_IO_PARTIAL_H
#define FP4_IO_PARTIAL_H

#include "quant/error.h"

typedef struct {
    const char *path;
    char *temporary;
    int fd;
} fp4_partial;

/* Creates PATH.SUFFIX, or with a NULL `suffix` PATH.PID.partial, in place of any that a killed
 * process has left. Call fp4_partial_end() whatever the status. */
fp4_status fp4_partial_begin(fp4_partial *file, const char *path, const char *suffix,
                             fp4_error *err);

/* If `status` is FP4_OK, reserves the file's disk space and renames it durably, with the owner and
 * the permissions of any file that it replaces. Otherwise removes it. Returns the overall status.
 */
fp4_status fp4_partial_end(fp4_partial *file, fp4_status status, fp4_error *err);

#endif
