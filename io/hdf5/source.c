/* Tensors from an HDF5 file. Contiguous datasets are read with pread, on any thread; the rest go
 * through the library. Either way the bytes come as stored, since HDF5's own conversions are slow,
 * and wrong for bf16. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file.h"
#include "io/hdf5/input.h"
#include "io/hdf5/library.h"
#include "io/input_files.h"
#include "io/uncached.h"
#include "quant/alloc.h"

/* Searches for a similar name are limited, since each visits the whole file. */
enum { MAX_SEARCHES = 20 };

typedef struct {
    fp4_source base;
    hid_t file;
    int fd, searches;
    struct stat opened;
    hid_t dataset; /* of the tensor that is being read through the library */
    const fp4_tensor *reading;
} hdf5_source;

/* Decides whether the dataset can be read with pread(), and at which offset. It cannot if a link
 * has led to another file. The layout is checked too, because in a file with a user block HDF5
 * reports an offset even for data that is stored elsewhere. */
static fp4_status locate(const hdf5_source *self, hid_t dataset, fp4_tensor *tensor, fp4_error *err)
{
    char path[PATH_MAX] = "";
    struct stat holder;
    const hid_t creation = H5Dget_create_plist(dataset);
    const bool plain =
        H5Pget_layout(creation) == H5D_CONTIGUOUS && !H5Pget_external_count(creation);
    fp4_hdf5_close(creation);
    H5Fget_name(dataset, path, sizeof path);
    const haddr_t offset = H5Dget_offset(dataset);
    tensor->concurrent = plain && offset != HADDR_UNDEF && stat(path, &holder) == 0 &&
                         holder.st_dev == self->opened.st_dev &&
                         holder.st_ino == self->opened.st_ino;
    tensor->offset = (int64_t)offset;
    const haddr_t size = self->opened.st_size;
    if (!tensor->concurrent || (offset <= size && H5Dget_storage_size(dataset) <= size - offset))
        return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "%s", fp4_hdf5_explain(FP4_HDF5_CUT_SHORT));
}

static fp4_status describe(fp4_tensor *tensor, bool integers, fp4_error *err)
{
    hdf5_source *self = (hdf5_source *)tensor->source;
    const hid_t dataset = fp4_input_open(self->file, tensor->name);
    if (dataset < 0)
        return fp4_explain_missing_dataset(self->file, tensor->name,
                                           self->searches++ < MAX_SEARCHES, err);
    fp4_tensor_add_file(tensor, self->base.path, &self->opened);
    fp4_status status = fp4_input_examine(dataset, integers, tensor, err);
    if (!status) status = fp4_input_stat_files(dataset, tensor, err);
    if (!status) status = locate(self, dataset, tensor, err);
    fp4_hdf5_close(dataset);
    return status;
}

static fp4_status unreadable(const fp4_tensor *tensor, fp4_error *err)
{
    return fp4_fail(err, FP4_ERR_INPUT, "%s: tensor %s: its data is damaged; write it again",
                    tensor->source->path, tensor->name);
}

static void switch_to(hdf5_source *self, const fp4_tensor *tensor)
{
    fp4_hdf5_close(self->dataset);
    self->dataset = tensor ? fp4_input_open(self->file, tensor->name) : H5I_INVALID_HID;
    self->reading = tensor;
}

static fp4_status read_raw(const fp4_tensor *tensor, int64_t first, int64_t count, char *raw,
                           fp4_error *err)
{
    hdf5_source *self = (hdf5_source *)tensor->source;
    const int size = fp4_stored_size(tensor->stored);
    if (tensor->concurrent)
        return fp4_read_at(self->fd, self->base.path, raw, count * size,
                           tensor->offset + first * size, err);
    fp4_hdf5_quiet();
    if (self->reading != tensor) switch_to(self, tensor);
    const bool read = fp4_hdf5_read(self->dataset, &tensor->dims, first, count, raw);
    if (!read || first + count == fp4_dims_count(&tensor->dims)) switch_to(self, NULL);
    return read ? FP4_OK : unreadable(tensor, err);
}

static fp4_status read_floats(const fp4_tensor *tensor, int64_t first, int64_t count, fp4_bf16 *out,
                              fp4_error *err)
{
    const int size = fp4_stored_size(tensor->stored);
    void *wide = size > (int)sizeof *out ? fp4_calloc(count, size) : NULL;
    void *raw = wide ? wide : out;
    const fp4_status status = read_raw(tensor, first, count, raw, err);
    if (!status) fp4_stored_to_bf16(tensor, raw, count, out);
    if (!status) fp4_apply_column_factors(tensor, first, count, out);
    free(wide);
    return status;
}

static fp4_status read_fp32(const fp4_tensor *tensor, float *out, fp4_error *err)
{
    const int64_t count = fp4_dims_count(&tensor->dims);
    void *raw = fp4_calloc(count, fp4_stored_size(tensor->stored));
    const fp4_status status = read_raw(tensor, 0, count, raw, err);
    if (!status) fp4_stored_to_fp32(tensor, raw, count, out);
    free(raw);
    return status;
}

static fp4_status read_integers(const fp4_tensor *tensor, int64_t *out, fp4_error *err)
{
    const hid_t dataset = fp4_input_open(((hdf5_source *)tensor->source)->file, tensor->name);
    const herr_t result = H5Dread(dataset, H5T_NATIVE_INT64, H5S_ALL, H5S_ALL, H5P_DEFAULT, out);
    fp4_hdf5_close(dataset);
    return result < 0 ? unreadable(tensor, err) : FP4_OK;
}

static void close_source(fp4_source *source)
{
    hdf5_source *self = (hdf5_source *)source;
    switch_to(self, NULL);
    fp4_hdf5_close(self->file);
    close(self->fd);
    fp4_source_free_files(source);
    free((void *)source->path);
    free(self);
}

fp4_status fp4_hdf5_source(const char *path, fp4_source **source, fp4_error *err)
{
    /* Taken before HDF5 reads anything, so that any later change to the file shows. */
    struct stat opened = {0};
    fp4_refresh_name(path);
    fp4_stat_uncached(path, &opened);
    hid_t file;
    const fp4_status status = fp4_hdf5_open(path, &file, err);
    if (status) return status;
    fp4_hdf5_add_lzf();
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        fp4_open_failure(path, "check the path", err);
        fp4_hdf5_close(file);
        return FP4_ERR_INPUT;
    }
    hdf5_source *self = fp4_calloc(1, sizeof *self);
    *self = (hdf5_source){.base = {.path = fp4_text("%s", path),
                                   .describe = describe,
                                   .read = read_floats,
                                   .read_fp32 = read_fp32,
                                   .read_integers = read_integers,
                                   .close = close_source},
                          .file = file,
                          .fd = fd,
                          .opened = opened,
                          .dataset = H5I_INVALID_HID};
    *source = &self->base;
    return FP4_OK;
}
