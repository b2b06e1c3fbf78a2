#include "io/hdf5/library.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file.h"
#include "io/uncached.h"
#include "quant/alloc.h"

void fp4_hdf5_quiet(void)
{
    /* After a failed write, HDF5's clean-up at exit would retry it and print errors. */
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
}

/* Turns HDF5's file locking off, since read-only and cluster file systems may have no locks. Only
 * the environment variable also reaches the files that links and virtual datasets lead to. A
 * constructor sets it, because setenv() is unsafe once there are threads. */
__attribute__((constructor)) static void do_without_locks(void)
{
    setenv("HDF5_USE_FILE_LOCKING", "FALSE", false);
}

static herr_t note_cause(unsigned depth, const H5E_error2_t *error, void *cause)
{
    const char *text = error->desc ? error->desc : "";
    fp4_hdf5_cause *found = cause;
    if (error->min_num == H5E_TRUNCATED) *found = FP4_HDF5_CUT_SHORT;
    if (strstr(text, "signature not found")) *found = FP4_HDF5_FOREIGN;
    if (strstr(text, "already open for")) *found = FP4_HDF5_OPEN;
    if (strstr(text, "unable to lock")) *found = FP4_HDF5_LOCKED;
    if (error->min_num == H5E_VERSION || strstr(text, "version number")) *found = FP4_HDF5_NEWER;
    return 0;
}

fp4_hdf5_cause fp4_hdf5_last_cause(void)
{
    fp4_hdf5_cause cause = FP4_HDF5_DAMAGED;
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, note_cause, &cause);
    return cause;
}

const char *fp4_hdf5_explain(fp4_hdf5_cause cause)
{
    switch (cause) {
    case FP4_HDF5_FOREIGN: return "it is not an HDF5 file; name a file that `h5ls` can open";
    case FP4_HDF5_CUT_SHORT: return "it is cut short; copy it again, or wait until it is whole";
    case FP4_HDF5_OPEN:
        return "it is still being written, or its writer died; wait, or run `h5clear -s` on it";
    case FP4_HDF5_LOCKED: return "it cannot be locked; unset HDF5_USE_FILE_LOCKING";
    case FP4_HDF5_NEWER:
        return "it is in a newer format than this build's HDF5 reads; write it again without "
               "libver=\"latest\", or build with a newer HDF5";
    default: return "it is damaged or cut short; copy or write it again";
    }
}

fp4_status fp4_hdf5_open(const char *path, hid_t *file, fp4_error *err)
{
    struct stat about;
    fp4_refresh_name(path);
    if (stat(path, &about) != 0 || access(path, R_OK) != 0)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: %s; check the path", path, strerror(errno));
    if (!S_ISREG(about.st_mode))
        return fp4_fail(err, FP4_ERR_INPUT, "%s: not a regular file; name an HDF5 file", path);
    fp4_hdf5_quiet();
    *file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    if (*file >= 0) return FP4_OK;
    const fp4_hdf5_cause cause = fp4_hdf5_last_cause();
    const char *foreign = fp4_explain_foreign(path);
    if (foreign)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: it is not an HDF5 file: %s", path, foreign);
    return fp4_fail(err, FP4_ERR_INPUT, "%s: %s", path, fp4_hdf5_explain(cause));
}

hid_t fp4_hdf5_create(const char *path)
{
    fp4_hdf5_quiet();
    const hid_t properties = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_libver_bounds(properties, H5F_LIBVER_EARLIEST, H5F_LIBVER_V18);
    const hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, properties);
    fp4_hdf5_close(properties);
    return file;
}

void fp4_hdf5_close(hid_t id)
{
    if (id >= 0) H5Idec_ref(id);
}

hid_t fp4_hdf5_float_type(fp4_type type)
{
    const hid_t made = H5Tcopy(H5T_IEEE_F32LE);
    if (type == FP4_FP32) return made;
    const size_t fraction = type == FP4_BF16 ? 7 : 10;
    H5Tset_fields(made, 15, fraction, 15 - fraction, 0, fraction);
    H5Tset_precision(made, 16);
    H5Tset_size(made, 2);
    H5Tset_ebias(made, type == FP4_BF16 ? 127 : 15);
    return made;
}

hid_t fp4_hdf5_text_type(size_t size)
{
    const hid_t made = H5Tcopy(H5T_C_S1);
    H5Tset_size(made, size);
    H5Tset_cset(made, H5T_CSET_UTF8);
    return made;
}

/* Reads the attribute with its own type, since HDF5 converts neither between character sets nor
 * between fixed and variable lengths. */
static bool read_string(hid_t attribute, hid_t type, char *text, size_t size)
{
    char *found = NULL;
    if (H5Tis_variable_str(type) > 0) {
        if (H5Aread(attribute, type, &found) < 0 || !found) return false;
        snprintf(text, size, "%s", found);
        H5free_memory(found);
        return true;
    }
    found = fp4_calloc(H5Tget_size(type) + 1, 1);
    const bool read = H5Aread(attribute, type, found) >= 0;
    snprintf(text, size, "%s", found);
    free(found);
    return read;
}

bool fp4_hdf5_read_text(hid_t object, const char *name, char *text, size_t size)
{
    if (H5Aexists(object, name) <= 0) return false;
    const hid_t attribute = H5Aopen(object, name, H5P_DEFAULT);
    const hid_t type = H5Aget_type(attribute), space = H5Aget_space(attribute);
    const bool read = H5Tget_class(type) == H5T_STRING &&
                      H5Sget_simple_extent_npoints(space) == 1 &&
                      read_string(attribute, type, text, size);
    fp4_hdf5_close(space);
    fp4_hdf5_close(type);
    fp4_hdf5_close(attribute);
    return read;
}

bool fp4_hdf5_read_number(hid_t object, const char *name, double *number)
{
    if (H5Aexists(object, name) <= 0) return false;
    const hid_t attribute = H5Aopen(object, name, H5P_DEFAULT), space = H5Aget_space(attribute);
    const bool read = H5Sget_simple_extent_npoints(space) == 1 &&
                      H5Aread(attribute, H5T_NATIVE_DOUBLE, number) >= 0;
    fp4_hdf5_close(space);
    fp4_hdf5_close(attribute);
    return read;
}

int64_t fp4_hdf5_read_integer(hid_t object, const char *name, int64_t absent)
{
    int64_t value = absent;
    const hid_t attribute = H5Aopen(object, name, H5P_DEFAULT), space = H5Aget_space(attribute);
    if (H5Sget_simple_extent_npoints(space) == 1) H5Aread(attribute, H5T_NATIVE_INT64, &value);
    fp4_hdf5_close(space);
    fp4_hdf5_close(attribute);
    return value;
}

int fp4_hdf5_read_dims(hid_t dataset, fp4_dims *dims)
{
    hsize_t sizes[H5S_MAX_RANK];
    const hid_t space = H5Dget_space(dataset);
    const int rank = H5Sget_simple_extent_dims(space, sizes, NULL);
    fp4_hdf5_close(space);
    *dims = (fp4_dims){.rank = rank < 0 || rank > FP4_MAX_RANK ? 0 : rank};
    for (int i = 0; i < dims->rank; i++) dims->size[i] = (int64_t)sizes[i];
    return rank;
}
