#include "io/hdf5_files.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file.h"
#include "quant/alloc.h"

static fp4_status add_file(const char *path, fp4_tensor *tensor, fp4_error *err)
{
    struct stat about;
    if (stat(path, &about) != 0)
        return fp4_fail(err, FP4_ERR_INPUT, "its data is in %s: %s; bring that file too", path,
                        strerror(errno));
    tensor->file_bytes += about.st_size;
    tensor->file_time_ns += about.st_mtim.tv_sec * UINT64_C(1000000000) + about.st_mtim.tv_nsec;
    return FP4_OK;
}

/* Where HDF5 looks: at an absolute path, then beside the file, then in the working directory. */
static char *find_source(const char *own, const char *name)
{
    if (strcmp(name, ".") == 0) return fp4_text("%s", own);
    if (name[0] == '/' && access(name, F_OK) == 0) return fp4_text("%s", name);
    char *folder = fp4_folder_of(own);
    char *beside = fp4_text("%s/%s", folder, name[0] == '/' ? basename(name) : name);
    free(folder);
    if (access(beside, F_OK) == 0) return beside;
    free(beside);
    return fp4_text("%s", name);
}

static fp4_status add_mapping(const char *own, hid_t creation, size_t index, fp4_tensor *tensor,
                              fp4_error *err)
{
    char file_name[PATH_MAX] = "", name[PATH_MAX] = "";
    H5Pget_virtual_filename(creation, index, file_name, sizeof file_name);
    H5Pget_virtual_dsetname(creation, index, name, sizeof name);
    char *path = find_source(own, file_name);
    hid_t file = H5I_INVALID_HID;
    fp4_status status = add_file(path, tensor, err);
    if (!status) status = fp4_hdf5_open(path, &file, err);
    if (!status && H5Oexists_by_name(file, name, H5P_DEFAULT) <= 0)
        status = fp4_fail(err, FP4_ERR_INPUT,
                          "its data is dataset %s of %s, which is gone; restore it", name, path);
    fp4_hdf5_close(file);
    free(path);
    return status;
}

fp4_status fp4_dataset_stamp(hid_t dataset, fp4_tensor *tensor, fp4_error *err)
{
    char own[PATH_MAX] = "", name[PATH_MAX] = "";
    const hid_t creation = H5Dget_create_plist(dataset);
    size_t mappings = 0;
    H5Fget_name(dataset, own, sizeof own);
    if (H5Pget_layout(creation) == H5D_VIRTUAL) H5Pget_virtual_count(creation, &mappings);
    fp4_status status = add_file(own, tensor, err);
    for (size_t i = 0; !status && i < mappings; i++)
        status = add_mapping(own, creation, i, tensor, err);
    for (int i = 0; !status && i < H5Pget_external_count(creation); i++) {
        H5Pget_external(creation, i, sizeof name - 1, name, NULL, NULL);
        status = add_file(name, tensor, err);
    }
    fp4_hdf5_close(creation);
    return status;
}
