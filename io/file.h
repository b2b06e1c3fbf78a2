/* Plain file operations that either do all that was asked or say why not. */
#ifndef FP4_IO_FILE_H
#define FP4_IO_FILE_H

#include <stdint.h>
#include <sys/stat.h>

#include "quant/error.h"

/* These loop, since one system call may transfer fewer bytes than asked. `path` is for messages. */
fp4_status fp4_read_at(int fd, const char *path, void *to, int64_t bytes, int64_t offset,
                       fp4_error *err);
fp4_status fp4_write_at(int fd, const char *path, const void *from, int64_t bytes, int64_t offset,
                        fp4_error *err);
fp4_status fp4_sync(int fd, const char *path, fp4_error *err);

/* Closes a file that was written, unless `fd` is negative, and returns the overall status. NFS may
 * report a full disk only now. */
fp4_status fp4_close(int fd, const char *path, fp4_status status, fp4_error *err);

/* These make durable the names in a folder, and the name of one file or folder. */
fp4_status fp4_sync_folder(const char *path, fp4_error *err);
fp4_status fp4_sync_name(const char *path, fp4_error *err);

/* Starts writing a range to the disk without waiting, so that a later sync has less to wait for. */
void fp4_start_writeback(int fd, int64_t bytes, int64_t offset);

/* Allocates disk space for all of a sparse file, so that a full disk is noticed before any work. */
fp4_status fp4_reserve(int fd, const char *path, fp4_error *err);

/* Returns FP4_ERR_DISK with the message "PATH: cannot DOING it", followed by errno's text. */
fp4_status fp4_disk_failure(const char *path, const char *doing, fp4_error *err);

/* Returns FP4_ERR_INPUT for a failed open(), with errno's text and the advice `fix`. If the process
 * has run out of file descriptors, it gives advice on that instead. */
fp4_status fp4_open_failure(const char *path, const char *fix, fp4_error *err);

/* The folder that holds `path`. The caller frees it. */
char *fp4_folder_of(const char *path);

/* That folder's inode, or 0 if it is not there. */
int64_t fp4_folder_inode(const char *path);

/* The target of a symbolic link, whether or not that exists, or else a copy of `path`. The caller
 * frees it. */
char *fp4_follow_links(const char *path);

/* FP4_ERR_INPUT if a file was written or replaced between two calls of stat(). The second call
 * takes the present state from an open file. */
fp4_status fp4_check_same_state(const char *path, const struct stat *then, const struct stat *now,
                                fp4_error *err);
fp4_status fp4_check_unchanged(int fd, const char *path, const struct stat *opened, fp4_error *err);

/* FP4_ERR_INPUT if anything is at `path`, even a broken link. */
fp4_status fp4_check_absent(const char *path, fp4_error *err);

/* FP4_ERR_INPUT unless a new file could be made at `path`. */
fp4_status fp4_check_can_create(const char *path, fp4_error *err);

/* Recognizes files that are often mistaken for HDF5 or safetensors by their first bytes. Returns a
 * sentence on what the file is and what to do about it, or NULL. */
const char *fp4_explain_foreign(const char *path);

#endif
