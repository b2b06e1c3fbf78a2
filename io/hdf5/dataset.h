/* Opens and examines an input dataset. The messages leave the file and the dataset's name to the
 * caller. */
#ifndef FP4_IO_HDF5_DATASET_H
#define FP4_IO_HDF5_DATASET_H

#include "io/hdf5/library.h"
#include "io/source.h"

/* With the settings that reading it needs. Negative on failure. */
hid_t fp4_dataset_open(hid_t file, const char *name);

/* Fills in the tensor's shape, type and byte order, and checks that its data can be read. */
fp4_status fp4_dataset_examine(hid_t dataset, bool integers, fp4_tensor *tensor, fp4_error *err);

#endif
