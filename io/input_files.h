/* The files that a tensor's data comes from, as they were when the tensor was found. */
#ifndef FP4_IO_INPUT_FILES_H
#define FP4_IO_INPUT_FILES_H

#include <sys/stat.h>

#include "io/source.h"

/* A source's describe() calls this for every file on which the tensor depends. */
void fp4_tensor_add_file(fp4_tensor *tensor, const char *path, const struct stat *about);

/* A hash of those files' inodes, sizes and times. It includes the time of the last change of
 * status, which no program can set, so an equal stamp means equal data. A copy has another stamp.
 */
uint64_t fp4_tensor_stamp(const fp4_tensor *tensor);

/* FP4_ERR_INPUT if one of those files was since changed, replaced or removed. */
fp4_status fp4_tensor_check_files(const fp4_tensor *tensor, fp4_error *err);

/* The same for the files of all tensors that were found in the source. */
fp4_status fp4_source_check_files(const fp4_source *source, fp4_error *err);

/* A source's close() calls this. */
void fp4_source_free_files(fp4_source *source);

#endif
