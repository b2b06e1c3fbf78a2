/* Why a name leads to no dataset. */
#ifndef FP4_IO_HDF5_ABSENCE_H
#define FP4_IO_HDF5_ABSENCE_H

#include "io/hdf5/library.h"

/* Always FP4_ERR_INPUT. With `search` it visits the whole file for the nearest name. */
fp4_status fp4_explain_absence(hid_t file, const char *name, bool search, fp4_error *err);

#endif
