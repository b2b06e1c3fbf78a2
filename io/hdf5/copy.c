#include "io/hdf5/copy.h"

#include <stdlib.h>

#include "io/file.h"
#include "quant/alloc.h"

enum { CHUNK_BYTES = 4 << 20, DEEPEST = 8 };

typedef struct {
    const char *path;
    const fp4_hdf5_target *target;
    hid_t parent; /* the new group or dataset that the next child or attribute belongs to */
    int depth;    /* limited, since groups may contain each other */
    fp4_error *err;
} copier;

static fp4_status unreadable(const copier *self, const char *name)
{
    return fp4_fail(self->err, FP4_ERR_INPUT,
                    "%s: %s cannot be read; if the file is damaged, run its job with --verify",
                    self->path, name);
}

static fp4_status unwritable(const copier *self)
{
    return fp4_disk_failure(self->target->partial->path, "write", self->err);
}

/* This and copy_child() are called by HDF5's iterators, which stop at a result above 0 and return
 * it. So they return an fp4_status. */
static herr_t copy_attribute(hid_t from, const char *name, const H5A_info_t *info, void *context)
{
    const copier *self = context;
    const hid_t attribute = H5Aopen(from, name, H5P_DEFAULT);
    const hid_t type = H5Aget_type(attribute), space = H5Aget_space(attribute);
    void *value = fp4_calloc(fp4_max(H5Sget_simple_extent_npoints(space), 0), H5Tget_size(type));
    fp4_status status = H5Aread(attribute, type, value) < 0 ? unreadable(self, name) : FP4_OK;
    if (!status) {
        const hid_t made = H5Acreate2(self->parent, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
        if (H5Awrite(made, type, value) < 0) status = unwritable(self);
        fp4_hdf5_close(made);
        H5Dvlen_reclaim(type, space, H5P_DEFAULT, value);
    }
    free(value);
    fp4_hdf5_close(space);
    fp4_hdf5_close(type);
    fp4_hdf5_close(attribute);
    return (herr_t)status;
}

static fp4_status copy_data(const copier *self, hid_t from, const char *name, int64_t size)
{
    fp4_dims dims;
    if (fp4_hdf5_read_dims(from, &dims) != dims.rank || !fp4_dims_fit(&dims))
        return unreadable(self, name);
    const fp4_partial *file = self->target->partial;
    const int64_t total = fp4_dims_count(&dims), step = fp4_ceil_div(CHUNK_BYTES, size);
    const int64_t offset = (int64_t)H5Dget_offset(self->parent);
    void *buffer = fp4_calloc(fp4_min(total, step), size);
    fp4_status status = FP4_OK;
    for (int64_t first = 0; !status && first < total; first += step) {
        const int64_t count = fp4_min(step, total - first);
        status = fp4_hdf5_read(from, &dims, first, count, buffer)
                     ? fp4_write_at(file->fd, file->path, buffer, count * size,
                                    offset + first * size, self->err)
                     : unreadable(self, name);
    }
    free(buffer);
    return status;
}

/* Creates the dataset in self->parent, and makes it the new parent. */
static fp4_status copy_dataset(copier *self, hid_t from, const char *name)
{
    const hid_t type = H5Dget_type(from), space = H5Dget_space(from);
    self->parent = H5Dcreate2(self->parent, name, type, space, self->target->links,
                              self->target->layout, H5P_DEFAULT);
    const fp4_status status = self->parent < 0
                                  ? unwritable(self)
                                  : copy_data(self, from, name, (int64_t)H5Tget_size(type));
    fp4_hdf5_close(space);
    fp4_hdf5_close(type);
    return status;
}

static herr_t copy_child(hid_t group, const char *name, const H5L_info_t *info, void *context)
{
    copier self = *(const copier *)context;
    const hid_t from = self.depth++ < DEEPEST ? H5Oopen(group, name, H5P_DEFAULT) : H5I_INVALID_HID;
    if (from < 0) return (herr_t)unreadable(&self, name);
    herr_t result;
    if (H5Iget_type(from) == H5I_DATASET) {
        result = (herr_t)copy_dataset(&self, from, name);
    } else {
        self.parent = H5Gcreate2(self.parent, name, self.target->links, H5P_DEFAULT, H5P_DEFAULT);
        result = self.parent < 0
                     ? (herr_t)unwritable(&self)
                     : H5Literate(from, H5_INDEX_NAME, H5_ITER_NATIVE, NULL, copy_child, &self);
    }
    if (result == 0)
        result = H5Aiterate2(from, H5_INDEX_NAME, H5_ITER_NATIVE, NULL, copy_attribute, &self);
    if (self.parent >= 0 && H5Oclose(self.parent) < 0 && result == 0)
        result = (herr_t)unwritable(&self);
    fp4_hdf5_close(from);
    return result < 0 ? (herr_t)unreadable(&self, name) : result;
}

/* H5Lexists() fails alike on a missing group above the name and on a bad read, so this asks for
 * one level at a time. It returns a negative number only for the latter. */
static htri_t exists(hid_t file, const char *name)
{
    htri_t found = 1;
    for (const char *end = name; found > 0 && *end;) {
        end = strchrnul(end + 1, '/');
        char *above = fp4_text("%.*s", (int)(end - name), name);
        found = H5Lexists(file, above, H5P_DEFAULT);
        free(above);
    }
    return found;
}

fp4_status fp4_hdf5_copy(hid_t from, const char *path, const char *name, const fp4_hdf5_target *to,
                         fp4_error *err)
{
    copier self = {path, to, to->file, 0, err};
    return exists(from, name) == 0 ? FP4_OK : (fp4_status)copy_child(from, name, NULL, &self);
}
