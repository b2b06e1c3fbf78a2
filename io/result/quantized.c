#include "io/result/quantized.h"

#include <math.h>
#include <stdlib.h>

#include "io/hdf5/library.h"
#include "quant/alloc.h"

enum { LONGEST_SOURCE = 4096 };

static fp4_status damaged(const fp4_result_reader *reader, const char *path, fp4_error *err)
{
    return fp4_fail(err, FP4_ERR_INPUT, "%s: %s is damaged; run the job again with --fresh",
                    reader->path, path);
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

/* The format is not stored. It follows from the number of code bytes for each scale. */
static bool read_shape(hid_t group, fp4_saved_operand *saved)
{
    const fp4_dims codes = dims_of(group, "codes"), scales = dims_of(group, "scales");
    if (codes.rank < 1 || scales.rank != codes.rank || !fp4_dims_fit(&codes) ||
        !fp4_dims_fit(&scales) || fp4_dims_rows(&codes) != fp4_dims_rows(&scales))
        return false;
    const int64_t k = fp4_hdf5_read_integer(group, "k", 0), blocks = fp4_dims_columns(&scales);
    const int64_t padded = 2 * fp4_dims_columns(&codes);
    saved->format = padded == blocks * FP4_NVFP4_BLOCK ? FP4_NVFP4 : FP4_MXFP4;
    saved->dims = fp4_dims_with_columns(codes, k);
    return k >= 0 && k <= padded && blocks == fp4_row_blocks(saved->format, k) &&
           padded == blocks * fp4_block_size(saved->format);
}

fp4_status fp4_saved_describe(const fp4_result_reader *reader, const char *path,
                              fp4_saved_operand *saved, fp4_error *err)
{
    const hid_t group = H5Gopen2(reader->file, path, H5P_DEFAULT);
    char source[LONGEST_SOURCE] = "";
    *saved = (fp4_saved_operand){.path = fp4_text("%s", path),
                                 .tensor_scale = number_in(group, "tensor_scale", 0),
                                 .amax = number_in(group, "amax", 0)};
    const bool whole =
        read_shape(group, saved) && fp4_hdf5_read_text(group, "source", source, sizeof source);
    saved->source = fp4_text("%s", source);
    fp4_hdf5_close(group);
    return whole ? FP4_OK : damaged(reader, path, err);
}

static bool read_rows(hid_t group, const char *name, int64_t first, int64_t count, int64_t columns,
                      uint8_t *out)
{
    const hsize_t start[] = {first, 0}, extent[] = {count, columns};
    const hid_t dataset = H5Dopen2(group, name, H5P_DEFAULT), from = H5Dget_space(dataset);
    const hid_t to = H5Screate_simple(2, extent, NULL);
    const bool read = H5Sget_simple_extent_ndims(from) == 2 &&
                      H5Sselect_hyperslab(from, H5S_SELECT_SET, start, NULL, extent, NULL) >= 0 &&
                      H5Dread(dataset, H5T_NATIVE_UINT8, to, from, H5P_DEFAULT, out) >= 0;
    fp4_hdf5_close(to);
    fp4_hdf5_close(from);
    fp4_hdf5_close(dataset);
    return read;
}

fp4_status fp4_saved_read(const fp4_result_reader *reader, const fp4_saved_operand *saved,
                          int64_t first, int64_t count, uint8_t *codes, uint8_t *scales,
                          fp4_error *err)
{
    const int64_t blocks = fp4_row_blocks(saved->format, fp4_dims_columns(&saved->dims));
    const int64_t bytes = blocks * fp4_block_size(saved->format) / 2;
    const hid_t group = H5Gopen2(reader->file, saved->path, H5P_DEFAULT);
    const bool read = read_rows(group, "codes", first, count, bytes, codes) &&
                      read_rows(group, "scales", first, count, blocks, scales);
    fp4_hdf5_close(group);
    return read ? FP4_OK : damaged(reader, saved->path, err);
}
