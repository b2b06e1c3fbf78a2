/* Reads a run of elements, in row-major order, through the library. */
#ifndef FP4_IO_HDF5_BOX_H
#define FP4_IO_HDF5_BOX_H

#include "io/hdf5/library.h"

/* The bytes come as they are stored. False on failure. */
bool fp4_hdf5_read(hid_t dataset, const fp4_dims *dims, int64_t first, int64_t count, void *raw);

#endif
