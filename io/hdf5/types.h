/* What an input dataset's elements are. Messages leave its file and name to the caller. */
#ifndef FP4_IO_HDF5_TYPES_H
#define FP4_IO_HDF5_TYPES_H

#include "io/hdf5/library.h"
#include "io/source.h"

/* Sets the tensor's `stored`, `swapped` and `missing`. A float type's own fields count first, then
 * a `dtype` attribute, then an opaque type's tag. */
fp4_status fp4_dataset_type(hid_t dataset, bool integers, fp4_tensor *tensor, fp4_error *err);

#endif
