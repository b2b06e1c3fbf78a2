/* The datasets of an existing result file, as they are stored. */
#ifndef FP4_IO_RESULT_READER_H
#define FP4_IO_RESULT_READER_H

#include "io/result/element.h"
#include "quant/error.h"

typedef struct {
    const char *path;
    int64_t file; /* HDF5's identifier */
    int64_t types[FP4_ELEMENT_COUNT];
} fp4_result_reader;

/* It keeps `path`. Close it either way; so too a zeroed one. */
fp4_status fp4_reader_open(fp4_result_reader *reader, const char *path, fp4_error *err);
void fp4_reader_close(fp4_result_reader *reader);

/* Whether there is a group or a dataset of that name. */
bool fp4_reader_has(const fp4_result_reader *reader, const char *name);

/* A root attribute; -1 if it is absent. */
int64_t fp4_reader_attribute(const fp4_result_reader *reader, const char *name);

typedef struct {
    fp4_element element; /* FP4_ELEMENT_COUNT if it is none of them, or the dataset is absent */
    fp4_dims dims;
    int64_t offset; /* -1 if plain writes cannot reach it, as after h5repack */
} fp4_dataset_info;

fp4_dataset_info fp4_reader_find(const fp4_result_reader *reader, const char *name);

/* Whether the dataset is there, with that type and shape. */
bool fp4_dataset_matches(const fp4_dataset_info *info, fp4_element element, const fp4_dims *dims);

/* `count` elements from the `first`, of a dataset that was found. */
fp4_status fp4_reader_read(const fp4_result_reader *reader, const char *name, int64_t first,
                           int64_t count, void *to, fp4_error *err);

#endif
