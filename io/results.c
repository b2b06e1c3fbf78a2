#include "io/results.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "io/hdf5.h"
#include "quant/alloc.h"

/* Where the file keeps a field. Its size is 0 if the file lacks it. */
typedef struct {
    size_t offset, size;
} member;

static member find_member(hid_t compound, const char *name, fp4_field_kind kind)
{
    const int index = H5Tget_member_index(compound, name);
    if (index < 0) return (member){0};
    const hid_t type = H5Tget_member_type(compound, index);
    const hid_t number = kind == FP4_FIELD_REAL ? H5T_IEEE_F64LE : H5T_STD_I64LE;
    const bool fits = kind == FP4_FIELD_TEXT
                          ? H5Tget_class(type) == H5T_STRING && H5Tis_variable_str(type) == 0
                          : H5Tequal(type, number) > 0;
    const member found = {H5Tget_member_offset(compound, index), fits ? H5Tget_size(type) : 0};
    fp4_hdf5_close(type);
    return found;
}

/* Drops whatever a write that was cut short may have left, and keeps what names the item. */
static void make_pending(fp4_row *row)
{
    const fp4_row torn = *row;
    fp4_row_clear(row);
    memcpy(row, &torn, offsetof(fp4_row, error));
    FP4_SET_TEXT(row->fingerprint, torn.fingerprint);
}

static void convert(hid_t type, const char *raw, fp4_row *rows, int64_t count)
{
    const size_t stride = H5Tget_size(type);
    for (int64_t i = 0; i < count; i++) fp4_row_clear(&rows[i]);
    for (int f = 0; f < fp4_results_table.count; f++) {
        const fp4_field *field = &fp4_results_table.fields[f];
        const member from = find_member(type, field->name, field->kind);
        const size_t room = field->size - (field->kind == FP4_FIELD_TEXT);
        for (int64_t i = 0; i < count; i++)
            memcpy((char *)&rows[i] + field->offset, raw + i * stride + from.offset,
                   from.size < room ? from.size : room);
    }
    const member seal = find_member(type, "row_checksum", FP4_FIELD_TEXT);
    for (int64_t i = 0; i < count && seal.size > 0; i++) {
        char wanted[FP4_HASH_SIZE];
        fp4_hash_format(XXH3_64bits(raw + i * stride, seal.offset), wanted);
        if (strcmp(wanted, rows[i].row_checksum) != 0) make_pending(&rows[i]);
    }
}

static bool read_table(hid_t dataset, fp4_row **rows, int64_t *count)
{
    const hid_t type = H5Dget_type(dataset), space = H5Dget_space(dataset);
    const size_t stride = H5Tget_size(type);
    *count = H5Sget_simple_extent_npoints(space);
    bool read = H5Tget_class(type) == H5T_COMPOUND && *count >= 0 && *count <= FP4_MAX_ITEMS &&
                stride <= 16 * sizeof **rows &&
                find_member(type, "status", FP4_FIELD_TEXT).size > 0;
    if (read) {
        char *raw = fp4_calloc(*count, stride);
        read = H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, raw) >= 0;
        if (read) convert(type, raw, *rows = fp4_calloc(*count, sizeof **rows), *count);
        free(raw);
    }
    fp4_hdf5_close(space);
    fp4_hdf5_close(type);
    return read;
}

/* 0 if the file has none. */
static int64_t read_version(hid_t file)
{
    int64_t version = 0;
    const hid_t attribute = H5Aopen(file, "format_version", H5P_DEFAULT);
    const hid_t space = H5Aget_space(attribute);
    if (H5Sget_simple_extent_npoints(space) == 1) H5Aread(attribute, H5T_NATIVE_INT64, &version);
    fp4_hdf5_close(space);
    fp4_hdf5_close(attribute);
    return version;
}

fp4_status fp4_results_read(const char *path, fp4_row **rows, int64_t *count, fp4_error *err)
{
    hid_t file;
    fp4_status status = fp4_hdf5_open(path, &file, err);
    if (status) return status;
    const int64_t version = read_version(file);
    const hid_t dataset = H5Dopen2(file, "results", H5P_DEFAULT);
    if (version > FP4_FORMAT_VERSION)
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "%s: format version %" PRId64 " is newer than this fp4run's %d; upgrade",
                          path, version, FP4_FORMAT_VERSION);
    else if (version < 1 || dataset < 0 || !read_table(dataset, rows, count))
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "%s: not an fp4run result file; name one that `fp4run run` wrote", path);
    fp4_hdf5_close(dataset);
    fp4_hdf5_close(file);
    return status;
}
