/* What a virtual dataset maps, and whether that is all of it. */
#ifndef FP4_IO_HDF5_VIRTUAL_H
#define FP4_IO_HDF5_VIRTUAL_H

#include "io/hdf5/library.h"

/* HDF5 reads whatever no mapping covers as zeros, so that is an error. */
fp4_status fp4_virtual_check_cover(hid_t dataset, hid_t creation, fp4_error *err);

/* How many source datasets a mapping has: 1, or for names with %b as many as the extent holds. */
int64_t fp4_virtual_block_count(hid_t dataset, hid_t creation, size_t mapping);

/* A mapping's file or dataset name with %b and %% filled in, for free(). */
char *fp4_virtual_name(const char *pattern, int64_t block);

/* Whether the source still has all that the mapping takes from it. */
bool fp4_virtual_source_suffices(hid_t dataset, hid_t creation, size_t mapping, hid_t source);

#endif
