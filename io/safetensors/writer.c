#include "io/safetensors/safetensors.h"

#include <endian.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/file.h"
#include "quant/alloc.h"

enum { ALIGNMENT = 8 };

/* Assigns offsets, and returns the size of all the data. The format allows no padding, so the
 * widest types go first, which keeps every tensor aligned for readers that map the file. */
static int64_t lay_out(fp4_safetensor *tensors, int count)
{
    int64_t end = 0;
    for (int width = ALIGNMENT; width >= 0; width--)
        for (fp4_safetensor *tensor = tensors; tensor < tensors + count; tensor++)
            if (fp4_dtype_bits(tensor->dtype) / 8 == width) {
                tensor->offset = end;
                end += tensor->bytes;
            }
    return end;
}

static char *header_text(const fp4_safetensor *tensors, int count)
{
    json_t *header = json_pack("{s:{s:s}}", "__metadata__", "format", "pt");
    for (const fp4_safetensor *tensor = tensors; tensor < tensors + count; tensor++) {
        json_t *shape = json_array();
        for (int i = 0; i < tensor->dims.rank; i++)
            json_array_append_new(shape, json_integer(tensor->dims.size[i]));
        const json_int_t begin = tensor->offset, end = begin + tensor->bytes;
        if (json_object_set_new(header, tensor->name,
                                json_pack("{s:s, s:o, s:[II]}", "dtype", tensor->dtype, "shape",
                                          shape, "data_offsets", begin, end)))
            fp4_no_memory();
    }
    char *text = json_dumps(header, JSON_COMPACT);
    if (!text) fp4_no_memory();
    json_decref(header);
    char *padded = fp4_text("%-*s", (int)fp4_round_up((int64_t)strlen(text), ALIGNMENT), text);
    free(text);
    return padded;
}

fp4_status fp4_safetensors_begin(int fd, const char *path, fp4_safetensor *tensors, int count,
                                 fp4_error *err)
{
    const int64_t data_bytes = lay_out(tensors, count);
    char *header = header_text(tensors, count);
    const int64_t length = (int64_t)strlen(header);
    const uint64_t prefix = htole64(length);
    const int64_t start = (int64_t)sizeof prefix + length;
    for (int i = 0; i < count; i++) tensors[i].offset += start;
    fp4_status status = fp4_write_at(fd, path, &prefix, sizeof prefix, 0, err);
    if (!status) status = fp4_write_at(fd, path, header, length, sizeof prefix, err);
    free(header);
    if (status) return status;
    if (ftruncate(fd, start + data_bytes) != 0) return fp4_disk_failure(path, "extend", err);
    return fp4_reserve(fd, path, err);
}
