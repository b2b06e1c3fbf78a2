/* What the datasets of a result file are made of. */
#ifndef FP4_IO_RESULT_ELEMENT_H
#define FP4_IO_RESULT_ELEMENT_H

#include "io/dims.h"

/* The first three are those of fp4_type. */
typedef enum {
    FP4_ELEMENT_BF16 = FP4_BF16,
    FP4_ELEMENT_FP16 = FP4_FP16,
    FP4_ELEMENT_FP32 = FP4_FP32,
    FP4_ELEMENT_FP64,
    FP4_ELEMENT_BYTE,
    FP4_ELEMENT_RESULT_ROW,
    FP4_ELEMENT_RANK_ROW,
    FP4_ELEMENT_GROUP_ROW,
    FP4_ELEMENT_TRACE_ROW,
    FP4_ELEMENT_COUNT
} fp4_element;

int64_t fp4_element_size(fp4_element element);

/* A new HDF5 type, for fp4_hdf5_close(). */
int64_t fp4_element_hdf5_type(fp4_element element);

#endif
