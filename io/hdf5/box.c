#include "io/hdf5/library.h"

/* Reads the largest hyperslab that begins at element `first` and has `count` elements or fewer.
 * Returns its number of elements, or 0 on failure. */
static int64_t read_box(hid_t dataset, const fp4_dims *dims, int64_t first, int64_t count,
                        void *raw)
{
    const fp4_dims index = fp4_dims_locate(dims, first);
    hsize_t start[FP4_MAX_RANK], extent[FP4_MAX_RANK];
    int64_t elements = 1;
    bool whole_so_far = true;
    for (int i = dims->rank - 1; i >= 0; i--) {
        const int64_t size =
            whole_so_far ? fp4_min(dims->size[i] - index.size[i], count / elements) : 1;
        start[i] = index.size[i];
        extent[i] = size;
        elements *= size;
        whole_so_far = whole_so_far && size == dims->size[i];
    }
    const hid_t type = H5Dget_type(dataset), from = H5Dget_space(dataset);
    const hid_t to = H5Screate_simple(dims->rank, extent, NULL);
    const bool read = H5Sselect_hyperslab(from, H5S_SELECT_SET, start, NULL, extent, NULL) >= 0 &&
                      H5Dread(dataset, type, to, from, H5P_DEFAULT, raw) >= 0;
    fp4_hdf5_close(to);
    fp4_hdf5_close(from);
    fp4_hdf5_close(type);
    return read ? elements : 0;
}

bool fp4_hdf5_read(hid_t dataset, const fp4_dims *dims, int64_t first, int64_t count, void *raw)
{
    const hid_t type = H5Dget_type(dataset);
    const size_t size = H5Tget_size(type);
    int64_t read =
        dims->rank > 0 || H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, raw) >= 0;
    fp4_hdf5_close(type);
    for (int64_t done = 0; dims->rank > 0 && read > 0 && done < count; done += read)
        read = read_box(dataset, dims, first + done, count - done, (char *)raw + done * size);
    return read > 0;
}
