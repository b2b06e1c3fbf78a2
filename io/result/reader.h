/* Reads the datasets of an existing result file, as they are stored. */
#ifndef FP4_IO_RESULT_READER_H
#define FP4_IO_RESULT_READER_H

#include "io/result/element.h"
#include "quant/error.h"

typedef struct {
    const char *path;
    int64_t file; /* HDF5's identifier */
    int64_t types[FP4_ELEMENT_COUNT];
} fp4_result_reader;

/* `path` must outlive the reader. The caller closes the reader whatever the status. Closing a
 * zeroed reader does nothing. */
fp4_status fp4_reader_open(fp4_result_reader *reader, const char *path, fp4_error *err);
void fp4_reader_close(fp4_result_reader *reader);

/* Whether there is a group or a dataset of that name. */
bool fp4_reader_has(const fp4_result_reader *reader, const char *name);

/* Reads an integer attribute of the root group. Returns -1 if it is absent. */
int64_t fp4_reader_attribute(const fp4_result_reader *reader, const char *name);

typedef struct {
    fp4_element element; /* FP4_ELEMENT_COUNT if the type is unknown or the dataset is absent */
    fp4_dims dims;
    int64_t offset; /* of its data in the file; -1 if that is not contiguous, as after h5repack */
} fp4_dataset_info;

fp4_dataset_info fp4_reader_find(const fp4_result_reader *reader, const char *name);

/* Whether the dataset is there, with that type and shape. */
bool fp4_dataset_matches(const fp4_dataset_info *info, fp4_element element, const fp4_dims *dims);

/* Reads `count` elements, starting at `first`, of a dataset that fp4_reader_find() has found. */
fp4_status fp4_reader_read(const fp4_result_reader *reader, const char *name, int64_t first,
                           int64_t count, void *to, fp4_error *err);

#endif
