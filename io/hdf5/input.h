/* What the files that check and read input datasets share. */
#ifndef FP4_IO_HDF5_INPUT_H
#define FP4_IO_HDF5_INPUT_H

#include "io/hdf5/library.h"
#include "io/source.h"

/* --- Opens and examines an input dataset. The messages leave the file and the dataset's name to
 * the caller. */

/* With the settings that reading it needs. Negative on failure. */
hid_t fp4_input_open(hid_t file, const char *name);

/* Fills in the tensor's shape, type and byte order, and checks that its data can be read. */
fp4_status fp4_input_examine(hid_t dataset, bool integers, fp4_tensor *tensor, fp4_error *err);

/* --- What an input dataset's elements are. Messages leave its file and name to the caller. */

/* Sets the tensor's `stored`, `swapped` and `missing`. A float type's own fields count first, then
 * a `dtype` attribute, then an opaque type's tag. */
fp4_status fp4_input_read_type(hid_t dataset, bool integers, fp4_tensor *tensor, fp4_error *err);

/* --- The files that hold a dataset's data: its own, and those that a virtual or external one
 * names. */

/* Sums their sizes and times into the examined tensor. Data that is missing or unreadable is an
 * error, since HDF5 would read it as zeros, or fail only in mid-run. Bits of no stated type take
 * the type that a virtual dataset's sources state. */
fp4_status fp4_input_stat_files(hid_t dataset, fp4_tensor *tensor, fp4_error *err);

/* --- What a virtual dataset maps, and whether that is all of it. */

/* HDF5 reads whatever no mapping covers as zeros, so that is an error. */
fp4_status fp4_virtual_check_cover(hid_t dataset, hid_t creation, fp4_error *err);

/* How many source datasets a mapping has: 1, or for names with %b as many as the extent holds. */
int64_t fp4_virtual_block_count(hid_t dataset, hid_t creation, size_t mapping);

/* A mapping's file or dataset name with %b and %% filled in, for free(). */
char *fp4_virtual_name(const char *pattern, int64_t block);

/* Whether the source still has all that the mapping takes from it. */
bool fp4_virtual_source_suffices(hid_t dataset, hid_t creation, size_t mapping, hid_t source);

/* --- Why a name leads to no dataset. */

/* Always FP4_ERR_INPUT. With `search` it visits the whole file for the nearest name. */
fp4_status fp4_explain_missing_dataset(hid_t file, const char *name, bool search, fp4_error *err);

#endif
