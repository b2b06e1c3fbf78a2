#include "io/hdf5/input.h"

#include <limits.h>
#include <unistd.h>

#include "quant/alloc.h"

enum { MIN_CACHE_BYTES = 128 << 20, MIN_CACHE_SLOTS = 10007, MAX_CACHE_SLOTS = 1 << 22 };

static fp4_status check_shape(hid_t dataset, fp4_dims *dims, fp4_error *err)
{
    const int rank = fp4_hdf5_read_dims(dataset, dims);
    if (dims->rank == 0)
        return fp4_fail(err, FP4_ERR_INPUT, "it has %d dimensions; store it with 1 to %d", rank,
                        FP4_MAX_RANK);
    if (fp4_dims_fit(dims)) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "it has more than 2^44 elements; split it");
}

static bool is_whole(hid_t dataset, hid_t creation, const fp4_dims *dims)
{
    const H5D_layout_t layout = H5Pget_layout(creation);
    if (fp4_dims_count(dims) == 0 || layout == H5D_VIRTUAL) return true;
    if (layout != H5D_CHUNKED) return H5Dget_storage_size(dataset) > 0;
    hsize_t chunk[FP4_MAX_RANK], wanted = 1, stored = 0;
    H5Pget_chunk(creation, dims->rank, chunk);
    for (int i = 0; i < dims->rank; i++) wanted *= fp4_ceil_div(dims->size[i], (int64_t)chunk[i]);
    const hid_t space = H5Dget_space(dataset);
    H5Dget_num_chunks(dataset, space, &stored);
    fp4_hdf5_close(space);
    return stored >= wanted;
}

/* Checks filters and completeness up front. Otherwise a missing filter would show only in mid-run,
 * and data that was never written would read as 0. */
static fp4_status check_storage(hid_t dataset, hid_t creation, const fp4_dims *dims, fp4_error *err)
{
    for (int i = 0; i < H5Pget_nfilters(creation); i++) {
        char name[64] = "";
        size_t values = 0;
        const H5Z_filter_t filter =
            H5Pget_filter2(creation, i, NULL, &values, NULL, sizeof name, name, NULL);
        if (H5Zfilter_avail(filter) <= 0)
            return fp4_fail(
                err, FP4_ERR_INPUT,
                "it needs filter %d (%.*s), which this build lacks; store it with gzip or "
                "uncompressed, or set HDF5_PLUGIN_PATH to a folder with that filter",
                filter, (int)strcspn(name, ";"), name);
    }
    if (!is_whole(dataset, creation, dims))
        return fp4_fail(err, FP4_ERR_INPUT, "all or part of it was never written; write it again");
    return FP4_OK;
}

fp4_status fp4_input_examine(hid_t dataset, bool integers, fp4_tensor *tensor, fp4_error *err)
{
    const hid_t creation = H5Dget_create_plist(dataset);
    fp4_status status = check_shape(dataset, &tensor->dims, err);
    if (!status) status = fp4_input_read_type(dataset, integers, tensor, err);
    if (!status) status = check_storage(dataset, creation, &tensor->dims, err);
    fp4_hdf5_close(creation);
    return status;
}

/* Rows are read in order, so the cache must hold all chunks that share their first index, or each
 * would be inflated again for every read. */
static void size_cache(hid_t dataset, hid_t creation, hid_t access)
{
    hsize_t sizes[H5S_MAX_RANK], chunk[H5S_MAX_RANK];
    const hid_t space = H5Dget_space(dataset), type = H5Dget_type(dataset);
    const int rank =
        H5Pget_layout(creation) == H5D_CHUNKED ? H5Pget_chunk(creation, H5S_MAX_RANK, chunk) : 0;
    double chunks = 1, bytes = (double)H5Tget_size(type);
    H5Sget_simple_extent_dims(space, sizes, NULL);
    for (int i = 0; i < rank; i++) {
        bytes *= (double)chunk[i];
        if (i > 0) chunks *= ceil((double)sizes[i] / (double)chunk[i]);
    }
    /* HDF5's hash rounds each chunk index up to whole bits, so it needs many more slots than
     * chunks. */
    const size_t slots = (size_t)fmin(fmax(16 * chunks, MIN_CACHE_SLOTS), MAX_CACHE_SLOTS) | 1;
    H5Pset_chunk_cache(access, slots, (size_t)fmin(fmax(chunks * bytes, MIN_CACHE_BYTES), 0x1p60),
                       1);
    fp4_hdf5_close(type);
    fp4_hdf5_close(space);
}

/* HDF5 looks for raw data files only in the working directory, unless it is told otherwise. */
static void find_raw_files(hid_t creation, hid_t properties)
{
    char name[PATH_MAX] = "";
    if (H5Pget_external_count(creation) <= 0) return;
    H5Pget_external(creation, 0, sizeof name - 1, name, NULL, NULL);
    if (access(name, F_OK) != 0) H5Pset_efile_prefix(properties, "${ORIGIN}");
}

hid_t fp4_input_open(hid_t file, const char *name)
{
    hid_t dataset = H5Dopen2(file, name, H5P_DEFAULT);
    if (dataset < 0) return dataset;
    const hid_t creation = H5Dget_create_plist(dataset);
    if (H5Pget_layout(creation) != H5D_CONTIGUOUS || H5Pget_external_count(creation) > 0) {
        const hid_t access = H5Pcreate(H5P_DATASET_ACCESS);
        size_cache(dataset, creation, access);
        find_raw_files(creation, access);
        fp4_hdf5_close(dataset);
        dataset = H5Dopen2(file, name, access);
        fp4_hdf5_close(access);
    }
    fp4_hdf5_close(creation);
    return dataset;
}
