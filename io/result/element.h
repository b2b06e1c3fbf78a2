/* The element types of the datasets in a result file. */
#ifndef FP4_IO_RESULT_ELEMENT_H
#define FP4_IO_RESULT_ELEMENT_H

#include "io/dims.h"

/* The first three have the same values as in fp4_type, so that one may be cast to the other. */
typedef enum {
    FP4_ELEMENT_BF16 = FP4_BF16,
    FP4_ELEMENT_FP16 = FP4_FP16,
    FP4_ELEMENT_FP32 = FP4_FP32,
    FP4_ELEMENT_FP64,
    FP4_ELEMENT_INT64,
    FP4_ELEMENT_BYTE,
    FP4_ELEMENT_RESULT_ROW,
    FP4_ELEMENT_RANK_ROW,
    FP4_ELEMENT_GROUP_ROW,
    FP4_ELEMENT_TRACE_ROW,
    FP4_ELEMENT_MANIFEST_ENTRY,
    FP4_ELEMENT_SHARE_ROW,
    FP4_ELEMENT_COUNT
} fp4_element;

int64_t fp4_element_size(fp4_element element);

/* Makes a new HDF5 type, which the caller closes with fp4_hdf5_close(). */
int64_t fp4_element_hdf5_type(fp4_element element);

#endif
