#include "io/result/reader.h"

#include "io/hdf5/library.h"

fp4_status fp4_reader_open(fp4_result_reader *reader, const char *path, fp4_error *err)
{
    *reader = (fp4_result_reader){0};
    const fp4_status status = fp4_hdf5_open(path, &reader->file, err);
    if (status) return status;
    reader->path = path;
    for (fp4_element element = 0; element < FP4_ELEMENT_COUNT; element++)
        reader->types[element] = fp4_element_hdf5_type(element);
    return FP4_OK;
}

void fp4_reader_close(fp4_result_reader *reader)
{
    if (!reader->path) return;
    for (int i = 0; i < FP4_ELEMENT_COUNT; i++) fp4_hdf5_close(reader->types[i]);
    fp4_hdf5_close(reader->file);
    reader->path = NULL;
}

bool fp4_reader_has(const fp4_result_reader *reader, const char *name)
{
    return H5Lexists(reader->file, name, H5P_DEFAULT) > 0;
}

int64_t fp4_reader_attribute(const fp4_result_reader *reader, const char *name)
{
    return fp4_hdf5_read_integer(reader->file, name, -1);
}

static bool has_usable_shape(hid_t dataset, fp4_dims *dims)
{
    const int rank = fp4_hdf5_read_dims(dataset, dims);
    return rank == dims->rank && fp4_dims_fit(dims);
}

fp4_dataset_info fp4_reader_find(const fp4_result_reader *reader, const char *name)
{
    fp4_dataset_info info = {.element = FP4_ELEMENT_COUNT, .offset = -1};
    const hid_t dataset = H5Dopen2(reader->file, name, H5P_DEFAULT);
    if (dataset >= 0 && has_usable_shape(dataset, &info.dims)) {
        const hid_t type = H5Dget_type(dataset);
        for (info.element = 0; info.element < FP4_ELEMENT_COUNT; info.element++)
            if (H5Tequal(type, reader->types[info.element]) > 0) break;
        info.offset = fp4_dims_count(&info.dims) ? (int64_t)H5Dget_offset(dataset) : 0;
        fp4_hdf5_close(type);
    }
    fp4_hdf5_close(dataset);
    return info;
}

bool fp4_dataset_matches(const fp4_dataset_info *info, fp4_element element, const fp4_dims *dims)
{
    return info->element == element && info->dims.rank == dims->rank &&
           memcmp(info->dims.size, dims->size, dims->rank * sizeof *dims->size) == 0;
}

fp4_status fp4_reader_read(const fp4_result_reader *reader, const char *name, int64_t first,
                           int64_t count, void *to, fp4_error *err)
{
    fp4_dims dims;
    const hid_t dataset = H5Dopen2(reader->file, name, H5P_DEFAULT);
    const bool read =
        has_usable_shape(dataset, &dims) && fp4_hdf5_read(dataset, &dims, first, count, to);
    fp4_hdf5_close(dataset);
    if (read) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "%s: dataset %s cannot be read; run its item again",
                    reader->path, name);
}
