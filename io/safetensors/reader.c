#include "io/safetensors/safetensors.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/file.h"
#include "quant/alloc.h"

enum { LENGTH_BYTES = 8 };

int fp4_dtype_bits(const char *dtype)
{
    static const struct {
        const char *name;
        int bits;
    } types[] = {{"BF16", 16}, {"F16", 16},    {"F32", 32},    {"F64", 64},    {"U8", 8},
                 {"I8", 8},    {"U16", 16},    {"I16", 16},    {"U32", 32},    {"I32", 32},
                 {"U64", 64},  {"I64", 64},    {"BOOL", 8},    {"F8_E4M3", 8}, {"F8_E5M2", 8},
                 {"F4", 4},    {"F8_E8M0", 8}, {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"C64", 64}};
    for (int i = 0; i < FP4_COUNT(types); i++)
        if (strcmp(dtype, types[i].name) == 0) return types[i].bits;
    return 0;
}

/* Opening a pipe must not wait for its writer. */
static int open_regular(const char *path, struct stat *about)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || (fstat(fd, about) == 0 && S_ISREG(about->st_mode))) return fd;
    close(fd);
    errno = 0;
    return -1;
}

/* The header's length, or -1 if the file does not begin with a length and a brace. */
static int64_t header_length(int fd)
{
    struct {
        uint64_t length;
        char brace;
    } start;
    if (pread(fd, &start, LENGTH_BYTES + 1, 0) != LENGTH_BYTES + 1 || start.brace != '{') return -1;
    /* A real length has zeros in its top bytes, which a text with a brace at byte 8 does not. */
    return le64toh(start.length) >> 48 ? -1 : (int64_t)le64toh(start.length);
}

bool fp4_is_safetensors(const char *path)
{
    struct stat about;
    const int fd = open_regular(path, &about);
    if (fd < 0) return false;
    const int64_t length = header_length(fd);
    close(fd);
    return length >= 0;
}

static bool read_shape(const json_t *shape, fp4_dims *dims)
{
    if (!json_is_array(shape) || json_array_size(shape) > FP4_MAX_RANK) return false;
    dims->rank = (int)json_array_size(shape);
    for (int i = 0; i < dims->rank; i++) {
        const json_t *size = json_array_get(shape, i);
        dims->size[i] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    return fp4_dims_fit(dims);
}

/* The file's data begins at `start`, and has `room` bytes. */
static fp4_status read_entry(json_t *entry, int64_t start, int64_t room, fp4_safetensor *tensor,
                             fp4_error *err)
{
    const char *dtype;
    json_t *shape;
    json_int_t begin, end;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape, "data_offsets",
                    &begin, &end) ||
        strlen(dtype) >= sizeof tensor->dtype || begin < 0 || end < begin)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it lacks a proper dtype, shape or data_offsets; write the file again");
    if (!read_shape(shape, &tensor->dims))
        return fp4_fail(err, FP4_ERR_INPUT,
                        "its shape is not up to %d sizes with up to 2^44 elements; write the file "
                        "again",
                        FP4_MAX_RANK);
    if (end > room)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "it ends at byte %lld of the data, but the file is cut short at %" PRId64
                        "; copy it again",
                        end, room);
    snprintf(tensor->dtype, sizeof tensor->dtype, "%s", dtype);
    tensor->offset = start + begin;
    tensor->bytes = end - begin;
    const int bits = fp4_dtype_bits(dtype);
    if (bits && fp4_ceil_div(fp4_dims_count(&tensor->dims) * bits, 8) != tensor->bytes)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "its %" PRId64 " bytes do not fit %s %s; write the file again",
                        tensor->bytes, dtype, fp4_dims_format(&tensor->dims).text);
    return FP4_OK;
}

static int by_offset(const void *left, const void *right)
{
    const fp4_safetensor *a = left, *b = right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return a->bytes != b->bytes ? (a->bytes < b->bytes ? -1 : 1) : strcmp(a->name, b->name);
}

static fp4_status read_entries(fp4_safetensors *file, json_t *header, int64_t start, fp4_error *err)
{
    const char *name;
    json_t *entry;
    file->metadata = json_incref(json_object_get(header, "__metadata__"));
    file->tensors = fp4_calloc(json_object_size(header), sizeof *file->tensors);
    json_object_foreach(header, name, entry)
    {
        if (strcmp(name, "__metadata__") == 0) continue;
        fp4_safetensor *tensor = &file->tensors[file->count++];
        tensor->name = fp4_text("%s", name);
        if (!read_entry(entry, start, file->opened.st_size - start, tensor, err)) continue;
        fp4_error_prefix(err, "%s: tensor %s", file->path, name);
        return FP4_ERR_INPUT;
    }
    qsort(file->tensors, file->count, sizeof *file->tensors, by_offset);
    for (const fp4_safetensor *a = file->tensors; a + 1 < file->tensors + file->count; a++)
        if (a->offset + a->bytes > a[1].offset)
            return fp4_fail(err, FP4_ERR_INPUT, "%s: tensors %s and %s overlap; write it again",
                            file->path, a->name, a[1].name);
    return FP4_OK;
}

static fp4_status read_header(fp4_safetensors *file, int64_t length, fp4_error *err)
{
    json_t *header;
    json_error_t why;
    fp4_status status = fp4_json_read(file->fd, file->path, LENGTH_BYTES, length, FP4_JSON_STRICT,
                                      &header, &why, err);
    if (status) return status;
    if (!header)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: its header is damaged at byte %d: %s; copy it again", file->path,
                        LENGTH_BYTES + why.position, why.text);
    status = read_entries(file, header, LENGTH_BYTES + length, err);
    json_decref(header);
    return status;
}

fp4_status fp4_safetensors_open(const char *path, fp4_safetensors *file, fp4_error *err)
{
    *file = (fp4_safetensors){.path = fp4_text("%s", path)};
    file->fd = open_regular(path, &file->opened);
    if (file->fd < 0) return fp4_open_failure(path, "check the path, or download it again", err);
    const int64_t length = header_length(file->fd);
    if (length < 0)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: it is not a safetensors file; download it again (a Git clone needs "
                        "`git lfs pull`)",
                        path);
    if (length > FP4_LONGEST_JSON || length > file->opened.st_size - LENGTH_BYTES)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: its header claims %" PRId64 " bytes, more than %s; copy it again",
                        path, length,
                        length > FP4_LONGEST_JSON ? "the format allows" : "the file has");
    return read_header(file, length, err);
}

void fp4_safetensors_close(fp4_safetensors *file)
{
    if (file->path && file->fd >= 0) close(file->fd);
    for (int i = 0; i < file->count; i++) free(file->tensors[i].name);
    free(file->tensors);
    json_decref(file->metadata);
    free(file->path);
    *file = (fp4_safetensors){0};
}

fp4_status fp4_safetensors_read(const fp4_safetensors *file, const fp4_safetensor *tensor,
                                int64_t first, int64_t bytes, void *to, fp4_error *err)
{
    const fp4_status status =
        fp4_read_at(file->fd, file->path, to, bytes, tensor->offset + first, err);
    /* A change to the file is the better explanation, also of a read that has failed. */
    return fp4_check_unchanged(file->fd, file->path, &file->opened, err) ? FP4_ERR_INPUT : status;
}
