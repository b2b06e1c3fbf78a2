#include "io/safetensors/safetensors.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/file.h"
#include "io/text.h"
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

/* A tree of the whole header would take ten times the memory of its text. */
static char *header_text(const fp4_safetensor *tensors, int count)
{
    char *text;
    size_t size;
    FILE *out = fp4_open_text(&text, &size);
    fputs("{\"__metadata__\":{\"format\":\"pt\"}", out);
    for (const fp4_safetensor *own = tensors; own < tensors + count; own++) {
        json_t *name = json_string(own->name), *dtype = json_string(own->dtype);
        fputc(',', out);
        if (json_dumpf(name, out, JSON_ENCODE_ANY)) fp4_no_memory();
        fputs(":{\"dtype\":", out);
        if (json_dumpf(dtype, out, JSON_ENCODE_ANY)) fp4_no_memory();
        fprintf(out, ",\"shape\":%s,\"data_offsets\":[%" PRId64 ",%" PRId64 "]}",
                fp4_dims_format(&own->dims).text, own->offset, own->offset + own->bytes);
        json_decref(name);
        json_decref(dtype);
    }
    fputc('}', out);
    fprintf(out, "%*s", (int)(-ftell(out) & (ALIGNMENT - 1)), "");
    fp4_close_text(out);
    return text;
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
