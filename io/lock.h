/* Keeps two processes from writing one file. */
#ifndef FP4_IO_LOCK_H
#define FP4_IO_LOCK_H

#include "quant/error.h"

/* One writer at a time: a kernel lock on PATH.lock, which dies with the process. */
typedef struct {
    char *path;
    int fd;
    int unsupported; /* errno, where the file system has no locks; the caller may go on */
} fp4_lock;

/* Returns FP4_ERR_INPUT if another process holds the lock. The caller releases it whatever the
 * status. Releasing a zeroed lock does nothing. */
fp4_status fp4_lock_take(fp4_lock *lock, const char *path, fp4_error *err);
void fp4_lock_release(fp4_lock *lock);

/* Every rank marks the result file as in use until it closes `fd`. Ranks of a killed run may
 * outlive rank 0 and its lock, and the mark tells the next run that they may still write. */
void fp4_mark_in_use(int fd);
bool fp4_is_in_use(const char *path);

#endif
