/* The compression that h5py calls "lzf". Its filter ships with h5py, and not with HDF5. */
#ifndef FP4_IO_HDF5_LZF_H
#define FP4_IO_HDF5_LZF_H

/* Lets HDF5 read it. Does nothing in a build without liblzf. */
void fp4_hdf5_add_lzf(void);

#endif
