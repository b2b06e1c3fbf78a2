/* Helpers around the HDF5 library. Only one thread at a time may call HDF5. */
#ifndef FP4_IO_HDF5_LIBRARY_H
#define FP4_IO_HDF5_LIBRARY_H

#include <hdf5.h>

#include "io/dims.h"
#include "quant/error.h"

/* Turns HDF5's own printing off for this thread. */
void fp4_hdf5_quiet(void);

typedef enum {
    FP4_HDF5_DAMAGED, /* the default, when no other cause is recognized */
    FP4_HDF5_FOREIGN,
    FP4_HDF5_CUT_SHORT,
    FP4_HDF5_OPEN,
    FP4_HDF5_LOCKED,
    FP4_HDF5_NEWER,
} fp4_hdf5_cause;

/* Why the latest call to HDF5 could not open a file or an object. */
fp4_hdf5_cause fp4_hdf5_last_cause(void);

/* A sentence that gives the cause and what to do about it. */
const char *fp4_hdf5_explain(fp4_hdf5_cause cause);

/* Opens a file to read, without a lock, which read-only and cluster file systems may not have. */
fp4_status fp4_hdf5_open(const char *path, hid_t *file, fp4_error *err);

/* Creates or truncates a file, also without a lock. Returns a negative identifier on failure. */
hid_t fp4_hdf5_create(const char *path);

/* Closes any kind of identifier, and ignores a negative one. */
void fp4_hdf5_close(hid_t id);

/* These make new HDF5 types, which the caller closes with fp4_hdf5_close(). */
hid_t fp4_hdf5_float_type(fp4_type type);
hid_t fp4_hdf5_text_type(size_t size);

/* Returns the dataset's rank, or -1 if it is no dataset. Its shape goes into *dims, which gets rank
 * 0 if it cannot hold that shape. The caller checks the sizes with fp4_dims_fit(). */
int fp4_hdf5_read_dims(hid_t dataset, fp4_dims *dims);

/* An attribute that holds one integer, or else `absent`. */
int64_t fp4_hdf5_read_integer(hid_t object, const char *name, int64_t absent);

/* Reads an attribute that holds one string. Returns false if there is no such attribute. */
bool fp4_hdf5_read_text(hid_t object, const char *name, char *text, size_t size);

/* Reads an attribute that holds one number. Returns false if there is no such attribute. */
bool fp4_hdf5_read_number(hid_t object, const char *name, double *number);

/* Reads `count` elements in row-major order, starting at `first`, as they are stored and without
 * any conversion. Returns false on failure. */
bool fp4_hdf5_read(hid_t dataset, const fp4_dims *dims, int64_t first, int64_t count, void *raw);

/* Registers a decoder for "lzf" compression, whose filter ships with h5py and not with HDF5. Does
 * nothing in a build without liblzf. */
void fp4_hdf5_add_lzf(void);

#endif
