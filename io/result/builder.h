/* Builds an HDF5 file whose datasets are contiguous and reserved, under a temporary name. Once it
 * is published, no metadata changes: data goes in with plain writes at the datasets' offsets. */
#ifndef FP4_IO_RESULT_BUILDER_H
#define FP4_IO_RESULT_BUILDER_H

#include "io/result/reader.h"
#include "io/result/tables.h"

typedef struct fp4_file_builder fp4_file_builder;

/* `suffix` is that of fp4_partial_begin(). Errors are deferred: fp4_builder_publish() reports the
 * first failure of this or any later call. */
fp4_file_builder *fp4_builder_open(const char *path, const char *suffix);

/* Opens a builder for a result file, with its format version set. The caller holds its lock, which
 * rules out a clash on the temporary name. */
#define FP4_PARTIAL_RESULT "fp4run-partial"
fp4_file_builder *fp4_builder_open_result(const char *path);

/* Creates a dataset and the groups above it, and returns the file offset of its data. If `values`
 * is NULL, the space is only reserved. */
int64_t fp4_builder_add(fp4_file_builder *builder, const char *name, fp4_element element,
                        const fp4_dims *dims, const void *values);

/* Creates an empty group, and those above it. */
void fp4_builder_add_group(fp4_file_builder *builder, const char *name);

/* A dataset of one string, which unlike an attribute may have any length. */
void fp4_builder_add_text(fp4_file_builder *builder, const char *name, const char *text);

/* These set an attribute of a group or a dataset. */
void fp4_builder_set_text(fp4_file_builder *builder, const char *object, const char *name,
                          const char *text);
void fp4_builder_set_integer(fp4_file_builder *builder, const char *object, const char *name,
                             int64_t value);

/* These copy from another result file, and skip what it lacks. The first copies one object, and the
 * second all datasets of a finished row. */
void fp4_builder_copy(fp4_file_builder *builder, const fp4_result_reader *from, const char *name);
void fp4_builder_copy_item(fp4_file_builder *builder, const fp4_result_reader *from,
                           const fp4_result_row *row);

/* Ends the metadata, and reserves the disk space. The caller may then write data to *fd. */
fp4_status fp4_builder_finish(fp4_file_builder *builder, int *fd, fp4_error *err);

/* Frees the builder. The file takes its name if `status` is FP4_OK and nothing has failed, and is
 * otherwise removed. Returns the overall status. */
fp4_status fp4_builder_publish(fp4_file_builder *builder, fp4_status status, fp4_error *err);

/* The version of the HDF5 library, such as "1.10.8". */
void fp4_hdf5_version(char *text, size_t size);

#endif
