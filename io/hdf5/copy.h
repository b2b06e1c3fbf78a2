/* Copies groups and datasets into a file that is being built. H5Ocopy() would do that, but it
 * crashes when a write fails (HDF5 1.10.8). */
#ifndef FP4_IO_HDF5_COPY_H
#define FP4_IO_HDF5_COPY_H

#include "io/hdf5/library.h"
#include "io/partial.h"

typedef struct {
    const fp4_partial *partial;
    hid_t file;
    hid_t links, layout; /* property lists; the layout is contiguous, and allocated at once */
} fp4_hdf5_target;

/* Copies the object `name`, with its attributes and all below it, if the file `from` has it. `path`
 * is that file's, for messages. */
fp4_status fp4_hdf5_copy(hid_t from, const char *path, const char *name, const fp4_hdf5_target *to,
                         fp4_error *err);

#endif
