/* Opens and checks the input datasets of an HDF5 source. Error messages give only the cause, and
 * the caller adds the names of the file and the dataset. */
#ifndef FP4_IO_HDF5_INPUT_H
#define FP4_IO_HDF5_INPUT_H

#include "io/hdf5/library.h"
#include "io/source.h"

/* Opens a dataset with a chunk cache that suits it. Returns a negative identifier on failure. */
hid_t fp4_input_open(hid_t file, const char *name);

/* Fills in the tensor's shape, type and byte order, and checks that its data can be read. */
fp4_status fp4_input_examine(hid_t dataset, bool integers, fp4_tensor *tensor, fp4_error *err);

/* Sets the tensor's `stored`, `swapped` and `missing`. The element type is taken from an HDF5 float
 * type if there is one, else from a `dtype` attribute, else from an opaque type's tag. */
fp4_status fp4_input_read_type(hid_t dataset, bool integers, fp4_tensor *tensor, fp4_error *err);

/* Adds the sizes and modification times of all files that hold an examined dataset's data to the
 * tensor: its own file, and those that a virtual or external dataset names. Missing or unreadable
 * data is an error, since HDF5 would read it as zeros, or fail only in mid-run. A virtual dataset
 * of untyped bits takes the type that its sources state. */
fp4_status fp4_input_stat_files(hid_t dataset, fp4_tensor *tensor, fp4_error *err);

/* Fails unless a virtual dataset's mappings cover all of it, since HDF5 reads the rest as zeros. */
fp4_status fp4_virtual_check_cover(hid_t dataset, hid_t creation, fp4_error *err);

/* How many source datasets a mapping has: 1, or for names with %b as many as the extent holds. */
int64_t fp4_virtual_block_count(hid_t dataset, hid_t creation, size_t mapping);

/* Fills in %b and %% in a mapping's file or dataset name. The caller frees the result. */
char *fp4_virtual_name(const char *pattern, int64_t block);

/* Whether the source dataset is still large enough for what the mapping takes from it. */
bool fp4_virtual_source_suffices(hid_t dataset, hid_t creation, size_t mapping, hid_t source);

/* Explains why `name` leads to no dataset, and always returns FP4_ERR_INPUT. With `search` it
 * visits the whole file to suggest the most similar name. */
fp4_status fp4_explain_missing_dataset(hid_t file, const char *name, bool search, fp4_error *err);

#endif
