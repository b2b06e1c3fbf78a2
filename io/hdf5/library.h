/* What the files in io/ that call HDF5 share. HDF5 is called from one thread at a time. */
#ifndef FP4_IO_HDF5_LIBRARY_H
#define FP4_IO_HDF5_LIBRARY_H

#include <hdf5.h>

#include "io/dims.h"
#include "quant/error.h"

/* Turns HDF5's own printing off for this thread. */
void fp4_hdf5_quiet(void);

typedef enum {
    FP4_HDF5_DAMAGED, /* for want of a better one */
    FP4_HDF5_FOREIGN,
    FP4_HDF5_CUT_SHORT,
    FP4_HDF5_OPEN,
    FP4_HDF5_LOCKED,
    FP4_HDF5_NEWER,
} fp4_hdf5_cause;

/* Why the latest call to HDF5 could not open a file or an object. */
fp4_hdf5_cause fp4_hdf5_last_cause(void);

/* The cause in words, and the way out. */
const char *fp4_hdf5_explain(fp4_hdf5_cause cause);

/* Opens a file to read, without a lock, which read-only and cluster file systems may not have. */
fp4_status fp4_hdf5_open(const char *path, hid_t *file, fp4_error *err);

/* Likewise creates one, or empties it. Negative on failure. */
hid_t fp4_hdf5_create(const char *path);

/* Closes any kind of identifier, and ignores a negative one. */
void fp4_hdf5_close(hid_t id);

/* New types, for fp4_hdf5_close(). */
hid_t fp4_hdf5_float_type(fp4_type type);
hid_t fp4_hdf5_text_type(size_t size);

/* Returns the dataset's rank, or -1 if it is no dataset. Its shape goes into *dims, which gets rank
 * 0 if it cannot hold that shape. The caller checks the sizes with fp4_dims_fit(). */
int fp4_hdf5_read_dims(hid_t dataset, fp4_dims *dims);

/* An attribute that holds one integer, or else `absent`. */
int64_t fp4_hdf5_read_integer(hid_t object, const char *name, int64_t absent);

/* False if the object has no such attribute, or it is not one string. */
bool fp4_hdf5_read_text(hid_t object, const char *name, char *text, size_t size);

/* Likewise for one number. */
bool fp4_hdf5_read_number(hid_t object, const char *name, double *number);

/* --- Reads a run of elements, in row-major order, through the library. */

/* The bytes come as they are stored. False on failure. */
bool fp4_hdf5_read(hid_t dataset, const fp4_dims *dims, int64_t first, int64_t count, void *raw);

/* --- The compression that h5py calls "lzf". Its filter ships with h5py, and not with HDF5. */

/* Lets HDF5 read it. Does nothing in a build without liblzf. */
void fp4_hdf5_add_lzf(void);

#endif
