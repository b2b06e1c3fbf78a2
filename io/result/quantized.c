#include "io/result/quantized.h"

#include <math.h>
#include <stdlib.h>

#include "io/hdf5/library.h"
#include "quant/alloc.h"

enum { LONGEST_SOURCE = 4096, CACHE_BYTES = 128 << 10 };

static fp4_status damaged(const fp4_result_reader *reader, const char *path, fp4_error *err)
{
    return fp4_fail(err, FP4_ERR_INPUT, "%s: %s is damaged; run the job again with --fresh",
                    reader->path, path);
}

void fp4_saved_limit_cache(const fp4_result_reader *reader)
{
    H5AC_cache_config_t config = {.version = H5AC__CURR_CACHE_CONFIG_VERSION};
    H5Fget_mdc_config(reader->file, &config);
    config.set_initial_size = true;
    config.initial_size = config.min_size = config.max_size = CACHE_BYTES;
    H5Fset_mdc_config(reader->file, &config);
}

/* The shape of a dataset, which has rank 0 if the dataset is absent. */
static fp4_dims dims_of(hid_t group, const char *name)
{
    const hid_t dataset = H5Dopen2(group, name, H5P_DEFAULT);
    fp4_dims dims;
    fp4_hdf5_read_dims(dataset, &dims);
    fp4_hdf5_close(dataset);
    return dims;
}

static float number_in(hid_t group, const char *name, hsize_t index)
{
    const hid_t dataset = H5Dopen2(group, name, H5P_DEFAULT), from = H5Dget_space(dataset);
    const hid_t to = H5Screate(H5S_SCALAR);
    const int rank = H5Sget_simple_extent_ndims(from);
    float number = NAN;
    if (rank == 0 || (rank == 1 && H5Sselect_elements(from, H5S_SELECT_SET, 1, &index) >= 0))
        H5Dread(dataset, H5T_NATIVE_FLOAT, to, from, H5P_DEFAULT, &number);
    fp4_hdf5_close(to);
    fp4_hdf5_close(from);
    fp4_hdf5_close(dataset);
    return number;
}

float fp4_saved_number(const fp4_result_reader *reader, const char *path, int64_t group)
{
    return number_in(reader->file, path, group);
}

bool fp4_saved_is_static(const fp4_result_reader *reader, const char *path)
{
    const hid_t group = H5Gopen2(reader->file, path, H5P_DEFAULT);
    const bool is_static = fp4_hdf5_read_integer(group, "static", 0) > 0;
    fp4_hdf5_close(group);
    return is_static;
}

/* An operand in FP8 has the attribute `shape` in place of codes. */
static bool read_shape(hid_t group, fp4_dims *dims)
{
    char shape[sizeof(fp4_dims_text)];
    if (fp4_hdf5_read_text(group, "shape", shape, sizeof shape)) return fp4_dims_parse(shape, dims);
    *dims = dims_of(group, "codes");
    if (dims->rank < 1) return false;
    *dims = fp4_dims_with_columns(*dims, fp4_hdf5_read_integer(group, "k", -1));
    return fp4_dims_fit(dims);
}

fp4_status fp4_saved_describe(const fp4_result_reader *reader, const char *path,
                              fp4_saved_operand *saved, fp4_error *err)
{
    const hid_t group = H5Gopen2(reader->file, path, H5P_DEFAULT);
    char source[LONGEST_SOURCE] = "";
    *saved = (fp4_saved_operand){.transposed = fp4_hdf5_read_integer(group, "transposed", 0) > 0,
                                 .interleaved = fp4_hdf5_read_integer(group, "interleaved", 0) > 0};
    const bool whole = read_shape(group, &saved->dims) &&
                       fp4_hdf5_read_text(group, "source", source, sizeof source);
    if (!fp4_hdf5_read_text(group, "activation", saved->activation, sizeof saved->activation))
        saved->activation[0] = 0;
    saved->source = fp4_text("%s", source);
    fp4_hdf5_close(group);
    return whole ? FP4_OK : damaged(reader, path, err);
}

fp4_status fp4_saved_read(const fp4_result_reader *reader, const char *path, const char *dataset,
                          int64_t first, int64_t count, int64_t bytes, uint8_t *out, fp4_error *err)
{
    char *name = fp4_text("%s/%s", path, dataset);
    const fp4_dataset_info info = fp4_reader_find(reader, name);
    const bool fits = info.element == FP4_ELEMENT_BYTE && info.dims.rank > 1 &&
                      fp4_dims_columns(&info.dims) == bytes &&
                      first + count <= fp4_dims_rows(&info.dims);
    const fp4_status status =
        fits ? fp4_reader_read(reader, name, first * bytes, count * bytes, out, err)
             : damaged(reader, name, err);
    free(name);
    return status;
}
