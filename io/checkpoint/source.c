/* Tensors from a safetensors file or a checkpoint folder. Reading changes nothing in the source, so
 * any thread may do it. */
#include <stdlib.h>

#include "io/checkpoint/parts.h"
#include "io/input_files.h"
#include "io/nearest.h"
#include "quant/alloc.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors data is read as it lies");

/* Searches for a similar name are limited, since each visits every tensor. */
enum { MAX_SEARCHES = 20 };

typedef struct {
    fp4_source base;
    fp4_checkpoint checkpoint;
    int searches;
} checkpoint_source;

const fp4_checkpoint *fp4_checkpoint_of(const fp4_source *source)
{
    return &((const checkpoint_source *)source)->checkpoint;
}

static fp4_weight_parts parts_of(const fp4_tensor *tensor)
{
    return fp4_parts_find(fp4_checkpoint_of(tensor->source), tensor->name);
}

static fp4_status explain_missing_tensor(checkpoint_source *self, const char *name, fp4_error *err)
{
    fp4_nearest nearest = {.wanted = name};
    const int count = self->searches++ < MAX_SEARCHES ? self->checkpoint.count : 0;
    for (int i = 0; i < count; i++) {
        const char *stored = self->checkpoint.entries[i].tensor->name;
        char *weight = fp4_text("%.*s", fp4_weight_name_length(stored), stored);
        fp4_nearest_offer(&nearest, weight);
        free(weight);
    }
    if (nearest.best[0])
        return fp4_fail(err, FP4_ERR_INPUT, "no such tensor; the nearest name is %s", nearest.best);
    return fp4_fail(err, FP4_ERR_INPUT, "no such tensor; give a name that the checkpoint has");
}

static fp4_status examine_plain(const fp4_checkpoint_entry *entry, bool integers,
                                fp4_tensor *tensor, fp4_error *err)
{
    const char *dtype = entry->tensor->dtype, *name = tensor->name;
    const int stem = fp4_weight_name_length(name);
    tensor->dims = entry->tensor->dims;
    tensor->stored = FP4_STORED_INTEGER;
    if (tensor->dims.rank == 0)
        return fp4_fail(err, FP4_ERR_INPUT, "it is a single number; name an array");
    if (integers && fp4_dtype_bits(dtype) && strchr("IU", dtype[0])) return FP4_OK;
    if (integers) return fp4_fail(err, FP4_ERR_INPUT, "it is %s; store it as integers", dtype);
    if (fp4_entry_is_float(entry, &tensor->stored)) return FP4_OK;
    if (name[stem])
        return fp4_fail(err, FP4_ERR_INPUT, "it is a part of a quantized weight; name %.*s", stem,
                        name);
    return fp4_fail(err, FP4_ERR_INPUT,
                    "it is %s%s, and only bf16, fp16, fp32, fp64, NVFP4 and MXFP4 are read; use "
                    "the model's bf16 checkpoint, or convert it",
                    dtype, strncmp(dtype, "F8", 2) == 0 ? " (FP8)" : "");
}

/* Sums the sizes and modification times of the files that hold the parts, each file once. */
static void stat_files(const fp4_weight_parts *parts, fp4_tensor *tensor)
{
    const fp4_checkpoint_entry *all[FP4_MAX_PARTS] = {parts->values, parts->scales,
                                                      parts->tensor_scale};
    for (int i = 0; i < FP4_MAX_PARTS && all[i]; i++) {
        if (i > 0 && (all[i]->file == all[0]->file || all[i]->file == all[i - 1]->file)) continue;
        const struct stat *about = &all[i]->file->opened;
        fp4_tensor_add_file(tensor, all[i]->file->path, about);
        tensor->file_bytes += about->st_size;
        tensor->file_time_ns +=
            about->st_mtim.tv_sec * UINT64_C(1000000000) + about->st_mtim.tv_nsec;
    }
}

static fp4_status describe(fp4_tensor *tensor, bool integers, fp4_error *err)
{
    const fp4_weight_parts parts = parts_of(tensor);
    if (!parts.values)
        return explain_missing_tensor((checkpoint_source *)tensor->source, tensor->name, err);
    tensor->concurrent = true;
    tensor->offset = parts.values->tensor->offset;
    stat_files(&parts, tensor);
    if (!parts.packing) return examine_plain(parts.values, integers, tensor, err);
    if (integers) return fp4_fail(err, FP4_ERR_INPUT, "it is a quantized weight; name integers");
    return fp4_parts_examine(&parts, tensor, err);
}

static fp4_status read_floats(const fp4_tensor *tensor, int64_t first, int64_t count, fp4_bf16 *out,
                              fp4_error *err)
{
    const fp4_weight_parts parts = parts_of(tensor);
    if (parts.packing) return fp4_parts_read(&parts, tensor, first, count, out, err);
    const int size = fp4_stored_size(tensor->stored);
    void *wide = size > (int)sizeof *out ? fp4_calloc(count, size) : NULL;
    void *raw = wide ? wide : out;
    const fp4_status status = fp4_safetensors_read(parts.values->file, parts.values->tensor,
                                                   first * size, count * size, raw, err);
    if (!status) fp4_stored_to_bf16(tensor, raw, count, out);
    free(wide);
    return status;
}

static fp4_status read_fp32(const fp4_tensor *tensor, float *out, fp4_error *err)
{
    const fp4_weight_parts parts = parts_of(tensor);
    if (!parts.packing) return fp4_entry_read_fp32(parts.values, out, err);
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: tensor %s: it is a quantized weight; name plain floats",
                    tensor->source->path, tensor->name);
}

static fp4_status read_quantized(const fp4_tensor *tensor, uint8_t *codes, uint8_t *scales,
                                 float *tensor_scales, fp4_error *err)
{
    const fp4_weight_parts parts = parts_of(tensor);
    return fp4_parts_read_quantized(&parts, tensor, codes, scales, tensor_scales, err);
}

/* Widens a stored integer to 64 bits. Unsigned values of 2^63 and more saturate, as they do in
 * HDF5, so that none is mistaken for -1, which marks an unused routing slot. */
static int64_t widen(const uint8_t *bytes, int size, bool is_signed)
{
    uint64_t bits = is_signed && bytes[size - 1] >> 7 ? UINT64_MAX : 0;
    memcpy(&bits, bytes, size);
    return !is_signed && bits > INT64_MAX ? INT64_MAX : (int64_t)bits;
}

static fp4_status read_integers(const fp4_tensor *tensor, int64_t *out, fp4_error *err)
{
    const fp4_checkpoint_entry *entry = parts_of(tensor).values;
    const fp4_safetensor *own = entry->tensor;
    const int size = fp4_dtype_bits(own->dtype) / 8;
    uint8_t *raw = fp4_calloc(own->bytes, 1);
    const fp4_status status = fp4_safetensors_read(entry->file, own, 0, own->bytes, raw, err);
    for (int64_t at = 0; !status && at < own->bytes; at += size)
        *out++ = widen(raw + at, size, own->dtype[0] == 'I');
    free(raw);
    return status;
}

static void close_source(fp4_source *source)
{
    fp4_checkpoint_close(&((checkpoint_source *)source)->checkpoint);
    fp4_source_free_files(source);
    free((void *)source->path);
    free(source);
}

fp4_status fp4_checkpoint_source(const char *path, fp4_source **source, fp4_error *err)
{
    checkpoint_source *self = fp4_calloc(1, sizeof *self);
    self->base = (fp4_source){.path = fp4_text("%s", path),
                              .describe = describe,
                              .read = read_floats,
                              .read_fp32 = read_fp32,
                              .read_quantized = read_quantized,
                              .read_integers = read_integers,
                              .close = close_source};
    const fp4_status status = fp4_checkpoint_open(path, &self->checkpoint, err);
    if (status)
        close_source(&self->base);
    else
        *source = &self->base;
    return status;
}
