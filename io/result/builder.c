#include "io/result/builder.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "io/file.h"
#include "io/hdf5/copy.h"
#include "io/partial.h"
#include "quant/alloc.h"

struct fp4_file_builder {
    fp4_partial partial;
    hid_t file, links, layout, scalar;
    hid_t types[FP4_ELEMENT_COUNT];
    fp4_status status;
    fp4_error failure;
};

static void check(fp4_file_builder *builder, hid_t result)
{
    if (result < 0 && !builder->status)
        builder->status = fp4_disk_failure(builder->partial.path, "create", &builder->failure);
}

fp4_file_builder *fp4_builder_open(const char *path, const char *suffix)
{
    fp4_file_builder *builder = fp4_calloc(1, sizeof *builder);
    builder->status = fp4_partial_begin(&builder->partial, path, suffix, &builder->failure);
    builder->file = builder->status ? H5I_INVALID_HID : fp4_hdf5_create(builder->partial.temporary);
    check(builder, builder->file);
    errno = 0;
    builder->links = H5Pcreate(H5P_LINK_CREATE);
    H5Pset_create_intermediate_group(builder->links, 1);
    H5Pset_char_encoding(builder->links, H5T_CSET_UTF8);
    builder->layout = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_layout(builder->layout, H5D_CONTIGUOUS);
    H5Pset_alloc_time(builder->layout, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(builder->layout, H5D_FILL_TIME_NEVER);
    H5Pset_obj_track_times(builder->layout, false);
    builder->scalar = H5Screate(H5S_SCALAR);
    for (fp4_element element = 0; element < FP4_ELEMENT_COUNT; element++)
        builder->types[element] = fp4_element_hdf5_type(element);
    return builder;
}

fp4_file_builder *fp4_builder_open_result(const char *path)
{
    fp4_file_builder *builder = fp4_builder_open(path, FP4_PARTIAL_RESULT);
    fp4_builder_set_integer(builder, "/", "format_version", FP4_FORMAT_VERSION);
    return builder;
}

static int64_t add_dataset(fp4_file_builder *builder, const char *name, hid_t type, hid_t space,
                           const void *values)
{
    if (builder->status) return -1;
    const hid_t dataset =
        H5Dcreate2(builder->file, name, type, space, builder->links, builder->layout, H5P_DEFAULT);
    check(builder, dataset);
    if (values) check(builder, H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values));
    const haddr_t offset = H5Dget_offset(dataset); /* undefined if the dataset is empty */
    check(builder, H5Dclose(dataset));
    return (int64_t)offset;
}

int64_t fp4_builder_add(fp4_file_builder *builder, const char *name, fp4_element element,
                        const fp4_dims *dims, const void *values)
{
    hsize_t sizes[FP4_MAX_RANK] = {0};
    for (int i = 0; i < dims->rank; i++) sizes[i] = (hsize_t)dims->size[i];
    const hid_t space = H5Screate_simple(dims->rank, sizes, NULL);
    const int64_t offset = add_dataset(builder, name, builder->types[element], space, values);
    fp4_hdf5_close(space);
    return offset;
}

void fp4_builder_add_group(fp4_file_builder *builder, const char *name)
{
    if (builder->status) return;
    const hid_t group = H5Gcreate2(builder->file, name, builder->links, H5P_DEFAULT, H5P_DEFAULT);
    check(builder, group);
    fp4_hdf5_close(group);
}

void fp4_builder_add_text(fp4_file_builder *builder, const char *name, const char *text)
{
    const hid_t type = fp4_hdf5_text_type(strlen(text) + 1);
    add_dataset(builder, name, type, builder->scalar, text);
    fp4_hdf5_close(type);
}

static void set_attribute(fp4_file_builder *builder, const char *object, const char *name,
                          hid_t type, const void *value)
{
    if (builder->status) return;
    const hid_t attribute = H5Acreate_by_name(builder->file, object, name, type, builder->scalar,
                                              H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    check(builder, H5Awrite(attribute, type, value));
    fp4_hdf5_close(attribute);
}

void fp4_builder_set_text(fp4_file_builder *builder, const char *object, const char *name,
                          const char *text)
{
    const hid_t type = fp4_hdf5_text_type(H5T_VARIABLE); /* h5py reads this as str, not bytes */
    set_attribute(builder, object, name, type, &text);
    fp4_hdf5_close(type);
}

void fp4_builder_set_integer(fp4_file_builder *builder, const char *object, const char *name,
                             int64_t value)
{
    set_attribute(builder, object, name, H5T_STD_I64LE, &value);
}

/* Copies the object `name` with all below it, if `from` has it, and frees `name`. */
static void copy_object(fp4_file_builder *builder, const fp4_result_reader *from, char *name)
{
    const fp4_hdf5_target to = {&builder->partial, builder->file, builder->links, builder->layout};
    if (!builder->status)
        builder->status = fp4_hdf5_copy(from->file, from->path, name, &to, &builder->failure);
    free(name);
}

void fp4_builder_copy_item(fp4_file_builder *builder, const fp4_result_reader *from,
                           const fp4_result_row *row)
{
    static const char *const shared[] = {"outputs", "quantized", "groups"};
    static const char *const own[] = {"gemm_us", "baseline_us", "trace",
                                      "shares",  "traffic",     "placement"};
    for (int i = 0; fp4_row_is_first(row) && i < FP4_COUNT(shared); i++)
        copy_object(builder, from, fp4_text("/%s/%s/%s", shared[i], row->layer, row->recipe));
    char *timings = fp4_timings_path(row->layer, row->recipe, row->variant);
    for (int i = 0; (row->cache[0] || row->ranks > 0) && i < FP4_COUNT(own); i++)
        copy_object(builder, from, fp4_text("%s/%s", timings, own[i]));
    free(timings);
}

void fp4_builder_copy(fp4_file_builder *builder, const fp4_result_reader *from, const char *name)
{
    copy_object(builder, from, fp4_text("%s", name));
}

static void close_file(fp4_file_builder *builder)
{
    if (builder->file >= 0) check(builder, H5Fclose(builder->file));
    builder->file = H5I_INVALID_HID;
}

fp4_status fp4_builder_finish(fp4_file_builder *builder, int *fd, fp4_error *err)
{
    close_file(builder);
    *fd = builder->partial.fd;
    *err = builder->failure;
    return builder->status ? builder->status : fp4_reserve(*fd, builder->partial.path, err);
}

fp4_status fp4_builder_publish(fp4_file_builder *builder, fp4_status status, fp4_error *err)
{
    close_file(builder);
    for (int i = 0; i < FP4_ELEMENT_COUNT; i++) fp4_hdf5_close(builder->types[i]);
    fp4_hdf5_close(builder->scalar);
    fp4_hdf5_close(builder->layout);
    fp4_hdf5_close(builder->links);
    if (!status && builder->status) *err = builder->failure;
    status = fp4_partial_end(&builder->partial, status ? status : builder->status, err);
    free(builder);
    return status;
}

void fp4_hdf5_version(char *text, size_t size)
{
    unsigned major = 0, minor = 0, release = 0;
    fp4_hdf5_quiet();
    H5get_libversion(&major, &minor, &release);
    snprintf(text, size, "%u.%u.%u", major, minor, release);
}
