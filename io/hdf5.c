#include "io/hdf5.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "quant/alloc.h"

void fp4_hdf5_quiet(void)
{
    H5dont_atexit(); /* after a failed write, its clean-up at exit would retry, and complain */
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
}

static hid_t lockless_access(void)
{
    fp4_hdf5_quiet();
    const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
#if H5_VERSION_GE(1, 12, 1) || (H5_VERSION_GE(1, 10, 7) && !H5_VERSION_GE(1, 12, 0))
    H5Pset_file_locking(access, false, true);
#endif
    return access;
}

static const char *why_unreadable(const char *path)
{
    static const char signature[] = "\211HDF\r\n\032\n";
    char start[sizeof signature] = "";
    FILE *file = fopen(path, "rb");
    if (!file) return strerror(errno);
    const size_t got = fread(start, 1, sizeof start - 1, file);
    fclose(file);
    if (got == 0) return "it is empty";
    if (strcmp(start, signature) != 0) return "it is not an HDF5 file";
    return "it is cut short, damaged, still being written, or in a newer HDF5 format";
}

fp4_status fp4_hdf5_open(const char *path, hid_t *file, fp4_error *err)
{
    struct stat about;
    if (stat(path, &about) != 0)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: %s; check the path", path, strerror(errno));
    if (!S_ISREG(about.st_mode))
        return fp4_fail(err, FP4_ERR_INPUT, "%s: not a regular file; name an HDF5 file", path);
    const hid_t access = lockless_access();
    *file = H5Fopen(path, H5F_ACC_RDONLY, access);
    fp4_hdf5_close(access);
    if (*file >= 0) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "%s: %s; name a file that `h5ls` can open", path,
                    why_unreadable(path));
}

hid_t fp4_hdf5_create(const char *path)
{
    const hid_t access = lockless_access();
    H5Pset_libver_bounds(access, H5F_LIBVER_EARLIEST, H5F_LIBVER_V18);
    const hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    fp4_hdf5_close(access);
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

/* It is read with its own type, since HDF5 converts neither character sets nor kinds of length. */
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
