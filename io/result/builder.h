/* Builds an HDF5 file whose datasets are contiguous and reserved, under a temporary name. Once it
 * is published, no metadata changes: data goes in with plain writes at the datasets' offsets. */
#ifndef FP4_IO_RESULT_BUILDER_H
#define FP4_IO_RESULT_BUILDER_H

#include "io/result/reader.h"
#include "io/result/tables.h"

typedef struct fp4_file_builder fp4_file_builder;

/* A failure of this call, or of any on the skeleton, is reported by fp4_builder_close(). */
fp4_file_builder *fp4_builder_open(const char *path, const char *temporary);

/* Likewise for a result file, whose lock the caller holds. */
fp4_file_builder *fp4_builder_open_result(const char *path);

/* Makes a dataset, and the groups above it, and gives its offset. `values` may be NULL. */
int64_t fp4_builder_add(fp4_file_builder *builder, const char *name, fp4_element element,
                        const fp4_dims *dims, const void *values);

/* A dataset of one string, which unlike an attribute may have any length. */
void fp4_builder_add_text(fp4_file_builder *builder, const char *name, const char *text);

/* Attributes of a group or a dataset. */
void fp4_builder_set_text(fp4_file_builder *builder, const char *object, const char *name,
                          const char *text);
void fp4_builder_set_integer(fp4_file_builder *builder, const char *object, const char *name,
                             int64_t value);

/* Copy from another result, as far as it has them: one object, and all of a finished row's. */
void fp4_builder_copy(fp4_file_builder *builder, const fp4_result_reader *from, const char *name);
void fp4_builder_copy_item(fp4_file_builder *builder, const fp4_result_reader *from,
                           const fp4_result_row *row);

/* Frees the skeleton. On FP4_OK the temporary file is whole and ready for fp4_publish(). */
fp4_status fp4_builder_close(fp4_file_builder *builder, fp4_error *err);

/* Does both. On failure it leaves nothing behind. */
fp4_status fp4_builder_publish(fp4_file_builder *builder, fp4_error *err);

/* "1.10.8" */
void fp4_hdf5_version(char *text, size_t size);

#endif
