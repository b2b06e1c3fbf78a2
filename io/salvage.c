#include "io/salvage.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/file.h"
#include "io/hdf5.h"
#include "quant/alloc.h"

enum { CHUNK = 4 << 20 };

struct fp4_salvage {
    const char *path;
    hid_t file;
    int fd;
    char buffer[CHUNK];
};

fp4_status fp4_salvage_open(const char *path, fp4_salvage **from, fp4_error *err)
{
    hid_t file;
    const fp4_status status = fp4_hdf5_open(path, &file, err);
    if (status) return status;
    fp4_salvage *self = *from = fp4_calloc(1, sizeof *self);
    self->path = path;
    self->file = file;
    self->fd = open(path, O_RDONLY | O_CLOEXEC);
    return FP4_OK;
}

void fp4_salvage_close(fp4_salvage *from)
{
    fp4_hdf5_close(from->file);
    if (from->fd >= 0) close(from->fd);
    free(from);
}

fp4_status fp4_salvage_copy(fp4_salvage *from, const char *name, int64_t bytes, int to,
                            int64_t offset, fp4_error *err)
{
    if (bytes == 0) return FP4_OK;
    const hid_t dataset = H5Dopen2(from->file, name, H5P_DEFAULT);
    const haddr_t start = H5Dget_offset(dataset);
    const bool whole = start != HADDR_UNDEF && H5Dget_storage_size(dataset) == (hsize_t)bytes;
    fp4_hdf5_close(dataset);
    if (!whole)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: dataset %s is gone, or was repacked", from->path,
                        name);
    fp4_status status = FP4_OK;
    for (int64_t done = 0; !status && done < bytes; done += CHUNK) {
        const int64_t size = fp4_min(CHUNK, bytes - done);
        status = fp4_read_at(from->fd, from->path, from->buffer, size, (int64_t)start + done, err);
        if (!status) status = fp4_write_at(to, from->path, from->buffer, size, offset + done, err);
    }
    return status;
}
