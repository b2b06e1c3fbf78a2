/* The files that hold a dataset's data: its own, and those that a virtual or external one names. */
#ifndef FP4_IO_HDF5_FILES_H
#define FP4_IO_HDF5_FILES_H

#include "io/hdf5/library.h"
#include "io/source.h"

/* Sums their sizes and times into the examined tensor. Data that is missing or unreadable is an
 * error, since HDF5 would read it as zeros, or fail only in mid-run. Bits of no stated type take
 * the type that a virtual dataset's sources state. */
fp4_status fp4_dataset_stamp(hid_t dataset, fp4_tensor *tensor, fp4_error *err);

#endif
