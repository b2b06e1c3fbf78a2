#include "io/result/builder.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/file.h"
#include "io/hdf5/library.h"
#include "quant/alloc.h"

struct fp4_skeleton {
    const char *path;
    char *temporary;
    hid_t file, links, layout, scalar;
    hid_t types[FP4_ELEMENT_COUNT];
    fp4_status status;
    fp4_error failure;
};

static void check(fp4_skeleton *skeleton, hid_t result)
{
    if (result < 0 && !skeleton->status)
        skeleton->status = fp4_disk_failure(skeleton->path, "create", &skeleton->failure);
}

fp4_skeleton *fp4_skeleton_open(const char *path, const char *temporary)
{
    fp4_skeleton *skeleton = fp4_calloc(1, sizeof *skeleton);
    skeleton->path = path;
    skeleton->temporary = fp4_text("%s", temporary);
    skeleton->file = fp4_hdf5_create(temporary);
    check(skeleton, skeleton->file);
    errno = 0;
    skeleton->links = H5Pcreate(H5P_LINK_CREATE);
    H5Pset_create_intermediate_group(skeleton->links, 1);
    H5Pset_char_encoding(skeleton->links, H5T_CSET_UTF8);
    skeleton->layout = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_layout(skeleton->layout, H5D_CONTIGUOUS);
    H5Pset_alloc_time(skeleton->layout, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(skeleton->layout, H5D_FILL_TIME_NEVER);
    H5Pset_obj_track_times(skeleton->layout, false);
    skeleton->scalar = H5Screate(H5S_SCALAR);
    for (fp4_element element = 0; element < FP4_ELEMENT_COUNT; element++)
        skeleton->types[element] = fp4_element_type(element);
    return skeleton;
}

fp4_skeleton *fp4_result_skeleton(const char *path)
{
    char *temporary = fp4_text("%s.fp4run-partial", path); /* the lock makes the name ours */
    fp4_skeleton *skeleton = fp4_skeleton_open(path, temporary);
    fp4_skeleton_set_integer(skeleton, "/", "format_version", FP4_FORMAT_VERSION);
    free(temporary);
    return skeleton;
}

static int64_t add_dataset(fp4_skeleton *skeleton, const char *name, hid_t type, hid_t space,
                           const void *values)
{
    if (skeleton->status) return -1;
    const hid_t dataset = H5Dcreate2(skeleton->file, name, type, space, skeleton->links,
                                     skeleton->layout, H5P_DEFAULT);
    check(skeleton, dataset);
    if (values) check(skeleton, H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values));
    const haddr_t offset = H5Dget_offset(dataset); /* undefined if the dataset is empty */
    check(skeleton, H5Dclose(dataset));
    return (int64_t)offset;
}

int64_t fp4_skeleton_add(fp4_skeleton *skeleton, const char *name, fp4_element element,
                         const fp4_dims *dims, const void *values)
{
    hsize_t sizes[FP4_MAX_RANK] = {0};
    for (int i = 0; i < dims->rank; i++) sizes[i] = (hsize_t)dims->size[i];
    const hid_t space = H5Screate_simple(dims->rank, sizes, NULL);
    const int64_t offset = add_dataset(skeleton, name, skeleton->types[element], space, values);
    fp4_hdf5_close(space);
    return offset;
}

void fp4_skeleton_add_text(fp4_skeleton *skeleton, const char *name, const char *text)
{
    const hid_t type = fp4_hdf5_text_type(strlen(text) + 1);
    add_dataset(skeleton, name, type, skeleton->scalar, text);
    fp4_hdf5_close(type);
}

static void set_attribute(fp4_skeleton *skeleton, const char *object, const char *name, hid_t type,
                          const void *value)
{
    if (skeleton->status) return;
    const hid_t attribute = H5Acreate_by_name(skeleton->file, object, name, type, skeleton->scalar,
                                              H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    check(skeleton, H5Awrite(attribute, type, value));
    fp4_hdf5_close(attribute);
}

void fp4_skeleton_set_text(fp4_skeleton *skeleton, const char *object, const char *name,
                           const char *text)
{
    const hid_t type = fp4_hdf5_text_type(H5T_VARIABLE); /* which h5py gives as str, not bytes */
    set_attribute(skeleton, object, name, type, &text);
    fp4_hdf5_close(type);
}

void fp4_skeleton_set_integer(fp4_skeleton *skeleton, const char *object, const char *name,
                              int64_t value)
{
    set_attribute(skeleton, object, name, H5T_STD_I64LE, &value);
}

/* Copies what the archive has of that name, with all below it, and frees the name. */
static void copy_object(fp4_skeleton *skeleton, const fp4_archive *from, char *name)
{
    if (!skeleton->status && fp4_archive_has(from, name))
        check(skeleton,
              H5Ocopy(from->file, name, skeleton->file, name, H5P_DEFAULT, skeleton->links));
    free(name);
}

void fp4_skeleton_copy_item(fp4_skeleton *skeleton, const fp4_archive *from, const fp4_row *row)
{
    static const char *const shared[] = {"outputs", "quantized", "groups"};
    static const char *const own[] = {"gemm_us", "baseline_us", "trace"};
    for (int i = 0; fp4_row_is_first(row) && i < FP4_COUNT(shared); i++)
        copy_object(skeleton, from, fp4_text("/%s/%s/%s", shared[i], row->layer, row->recipe));
    char *timings = fp4_timings_path(row->layer, row->recipe, row->variant);
    for (int i = 0; row->cache[0] && i < FP4_COUNT(own); i++)
        copy_object(skeleton, from, fp4_text("%s/%s", timings, own[i]));
    free(timings);
}

void fp4_skeleton_copy(fp4_skeleton *skeleton, const fp4_archive *from, const char *name)
{
    copy_object(skeleton, from, fp4_text("%s", name));
}

fp4_status fp4_skeleton_close(fp4_skeleton *skeleton, fp4_error *err)
{
    for (int i = 0; i < FP4_ELEMENT_COUNT; i++) fp4_hdf5_close(skeleton->types[i]);
    fp4_hdf5_close(skeleton->scalar);
    fp4_hdf5_close(skeleton->layout);
    fp4_hdf5_close(skeleton->links);
    if (skeleton->file >= 0) check(skeleton, H5Fclose(skeleton->file));
    const fp4_status status = skeleton->status;
    if (status) *err = skeleton->failure;
    free(skeleton->temporary);
    free(skeleton);
    return status;
}

fp4_status fp4_skeleton_publish(fp4_skeleton *skeleton, fp4_error *err)
{
    const char *path = skeleton->path;
    char *temporary = fp4_text("%s", skeleton->temporary);
    fp4_status status = fp4_skeleton_close(skeleton, err);
    if (!status) status = fp4_publish(temporary, path, err);
    if (status) unlink(temporary);
    free(temporary);
    return status;
}

void fp4_hdf5_version(char *text, size_t size)
{
    unsigned major = 0, minor = 0, release = 0;
    fp4_hdf5_quiet();
    H5get_libversion(&major, &minor, &release);
    snprintf(text, size, "%u.%u.%u", major, minor, release);
}
