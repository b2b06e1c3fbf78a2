/* Tensors from a safetensors file or a checkpoint folder. Reading changes nothing in the source, so
 * any thread may do it. */
#include <stdlib.h>

#include "io/checkpoint/members.h"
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

static const fp4_checkpoint *checkpoint_of(const fp4_tensor *tensor)
{
    return &((const checkpoint_source *)tensor->source)->checkpoint;
}

static void explain_missing_tensor(checkpoint_source *self, const char *name, fp4_error *err)
{
    if (fp4_checkpoint_check_present(&self->checkpoint, name, err)) return;
    fp4_nearest nearest = {.wanted = name};
    const int count = self->searches++ < MAX_SEARCHES ? self->checkpoint.count : 0;
    for (int i = 0; i < count; i++) {
        const char *stored = self->checkpoint.entries[i].tensor->name;
        char *weight = fp4_text("%.*s", fp4_weight_name_length(stored), stored);
        fp4_nearest_offer(&nearest, weight);
        free(weight);
    }
    if (nearest.best[0])
        fp4_error_set(err, "no such tensor; the nearest name is %s", nearest.best);
    else
        fp4_error_set(err, "no such tensor; give a name that the checkpoint has");
}

static fp4_status examine_integers(const fp4_members *all, fp4_tensor *tensor, fp4_error *err)
{
    const fp4_safetensor *own = all->items->parts.values->tensor;
    tensor->dims = own->dims;
    tensor->stored = FP4_STORED_INTEGER;
    if (all->count > 1 || all->items->parts.packing)
        return fp4_fail(err, FP4_ERR_INPUT, "it is a %s weight; name integers",
                        all->count > 1 ? "joined" : "quantized");
    if (own->dims.rank == 0)
        return fp4_fail(err, FP4_ERR_INPUT, "it is a single number; name an array");
    if (fp4_dtype_bits(own->dtype) && strchr("IU", own->dtype[0])) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "it is %s; store it as integers", own->dtype);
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

static fp4_status describe_members(fp4_members *all, fp4_tensor *tensor, bool integers,
                                   fp4_error *err)
{
    for (const fp4_member *own = all->items; own < all->items + all->count; own++) {
        if (!own->parts.values) {
            explain_missing_tensor((checkpoint_source *)tensor->source, own->tensor.name, err);
            if (all->count > 1) fp4_error_prefix(err, "%s", own->tensor.name);
            return FP4_ERR_INPUT;
        }
        stat_files(&own->parts, tensor);
    }
    tensor->concurrent = true;
    tensor->offset = all->items->parts.values->tensor->offset;
    if (integers) return examine_integers(all, tensor, err);
    const fp4_status status = fp4_members_examine(all, err);
    return status ? status : fp4_members_join(all, tensor, err);
}

static fp4_status describe(fp4_tensor *tensor, bool integers, fp4_error *err)
{
    fp4_members all;
    fp4_members_find(checkpoint_of(tensor), tensor->name, &all);
    const fp4_status status = describe_members(&all, tensor, integers, err);
    fp4_members_free(&all);
    return status;
}

/* The examined members of a described tensor. The caller frees them whatever the status. */
static fp4_status members_of(const fp4_tensor *tensor, fp4_members *all, fp4_error *err)
{
    fp4_members_find(checkpoint_of(tensor), tensor->name, all);
    return fp4_members_examine(all, err);
}

static fp4_status read_floats(const fp4_tensor *tensor, int64_t first, int64_t count, fp4_bf16 *out,
                              fp4_error *err)
{
    fp4_members all;
    fp4_status status = members_of(tensor, &all, err);
    int64_t start = 0;
    for (const fp4_member *own = all.items; !status && own < all.items + all.count; own++) {
        const int64_t end = start + fp4_dims_count(&own->tensor.dims);
        const int64_t low = fp4_max(first, start), high = fp4_min(first + count, end);
        if (low < high)
            status = fp4_parts_read(&own->parts, &own->tensor, low - start, high - low,
                                    out + (low - first), err);
        start = end;
    }
    if (!status) fp4_apply_column_factors(tensor, first, count, out);
    fp4_members_free(&all);
    return status;
}

static fp4_status read_fp32(const fp4_tensor *tensor, float *out, fp4_error *err)
{
    fp4_members all;
    fp4_status status = members_of(tensor, &all, err);
    for (const fp4_member *own = all.items; !status && own < all.items + all.count; own++) {
        const int64_t count = fp4_dims_count(&own->tensor.dims);
        status = own->parts.packing
                     ? fp4_fail(err, FP4_ERR_INPUT,
                                "%s: tensor %s: it is a quantized weight; name plain floats",
                                tensor->source->path, own->tensor.name)
                     : fp4_entry_read_fp32(own->parts.values, 0, count, out, err);
        out += count;
    }
    fp4_members_free(&all);
    return status;
}

static fp4_status read_quantized(const fp4_tensor *tensor, int64_t matrix, uint8_t *codes,
                                 uint8_t *scales, float *tensor_scales, fp4_error *err)
{
    fp4_members all;
    fp4_status status = members_of(tensor, &all, err);
    for (const fp4_member *own = all.items; !status && own < all.items + all.count; own++) {
        const int64_t shares = matrix < 0 ? 1 : fp4_matrices_in(&own->tensor);
        status = fp4_parts_read_quantized(&own->parts, &own->tensor, matrix, codes, scales,
                                          tensor_scales, err);
        codes += own->parts.values->tensor->bytes / shares;
        scales += own->parts.scales->tensor->bytes / shares;
    }
    fp4_members_free(&all);
    return status;
}

static fp4_status examine_weight(const fp4_tensor *weight, fp4_input_scales *scales, fp4_error *err)
{
    fp4_members all;
    fp4_status status = members_of(weight, &all, err);
    if (!status) status = fp4_members_examine_companions(&all, scales, err);
    fp4_members_free(&all);
    return status;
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
    const fp4_checkpoint_entry *entry =
        fp4_checkpoint_find(checkpoint_of(tensor), tensor->name, "");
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
                              .examine_weight = examine_weight,
                              .close = close_source};
    const fp4_status status = fp4_checkpoint_open(path, &self->checkpoint, err);
    if (status)
        close_source(&self->base);
    else
        *source = &self->base;
    return status;
}

fp4_status fp4_model_source(const char *folder, fp4_source **source, fp4_error *err)
{
    struct stat about;
    if (stat(folder, &about) != 0 || !S_ISDIR(about.st_mode))
        return fp4_fail(
            err, FP4_ERR_INPUT,
            "%s: no such folder; name the one with config.json and the safetensors files", folder);
    const fp4_status status = fp4_checkpoint_source(folder, source, err);
    if (status || fp4_checkpoint_of(*source)->config) return status;
    *err = fp4_checkpoint_of(*source)->no_config;
    return FP4_ERR_INPUT;
}

const fp4_checkpoint *fp4_checkpoint_of(const fp4_source *source)
{
    return source->describe == describe ? &((const checkpoint_source *)source)->checkpoint : NULL;
}
