#include "io/result/results.h"

#include <stdio.h>
#include <stdlib.h>
#define XXH_STATIC_LINKING_ONLY /* so that a hash's state can live on the stack */
#include <xxhash.h>

#include "quant/alloc.h"
#include "quant/metrics.h"

enum { CHUNK = 1 << 20, PATH_SIZE = 2 * FP4_NAME_SIZE + 64 };

typedef struct {
    char text[PATH_SIZE];
} path;

/* Builds the name of a tensor's `index`-th dataset. That is either `leaf` directly below `base`, or
 * `leaf` below one of the numbered groups 0, 1, and so on. Returns false past the last. */
static bool find_part(const fp4_result_reader *reader, const char *base, int index,
                      const char *leaf, path *name)
{
    snprintf(name->text, sizeof name->text, "%.540s%s", base, leaf);
    if (fp4_reader_find(reader, name->text).element != FP4_ELEMENT_COUNT) return index == 0;
    snprintf(name->text, sizeof name->text, "%.540s/%d%s", base, index, leaf);
    return fp4_reader_find(reader, name->text).element != FP4_ELEMENT_COUNT;
}

typedef struct {
    const fp4_result_reader *reader;
    XXH3_state_t hash;
    int datasets;
    double bytes;
} digest;

static fp4_status add_dataset(digest *sum, const char *name, fp4_error *err)
{
    const fp4_dataset_info info = fp4_reader_find(sum->reader, name);
    const int64_t total = fp4_dims_count(&info.dims), size = fp4_element_size(info.element);
    void *buffer = fp4_calloc(fp4_min(total, CHUNK), size);
    fp4_status status = FP4_OK;
    for (int64_t first = 0; !status && first < total; first += CHUNK) {
        const int64_t count = fp4_min(CHUNK, total - first);
        status = fp4_reader_read(sum->reader, name, first, count, buffer, err);
        XXH3_64bits_update(&sum->hash, buffer, count * size);
    }
    sum->datasets++;
    sum->bytes += (double)(total * size);
    free(buffer);
    return status;
}

/* Hashes the datasets in the same order as the run did. `leaves` ends with NULL. */
static fp4_status add_tensors(digest *sum, const char *base, const char *const *leaves,
                              fp4_error *err)
{
    fp4_status status = FP4_OK;
    path name;
    for (int index = 0; !status && find_part(sum->reader, base, index, *leaves, &name); index++)
        for (const char *const *leaf = leaves; !status && *leaf; leaf++)
            if (find_part(sum->reader, base, index, *leaf, &name))
                status = add_dataset(sum, name.text, err);
    return status;
}

static fp4_status match(digest *sum, const char *base, const char *checksum, fp4_error *err)
{
    char found[FP4_HASH_SIZE];
    fp4_hash_format(XXH3_64bits_digest(&sum->hash), found);
    if (strcmp(found, checksum) == 0) return FP4_OK;
    return fp4_fail(err, FP4_ERR_INPUT, "%s: %s %s", sum->reader->path, base,
                    sum->datasets ? "does not match its checksum" : "is gone");
}

static fp4_status verify_output(digest *sum, const fp4_result_row *row, fp4_error *err)
{
    path base;
    snprintf(base.text, sizeof base.text, "/outputs/%s/%s", row->layer, row->recipe);
    if (!strstr(row->saved, "output") && !fp4_reader_has(sum->reader, base.text)) return FP4_OK;
    const fp4_status status = add_tensors(sum, base.text, (const char *[]){"", NULL}, err);
    return status ? status : match(sum, base.text, row->checksum, err);
}

static fp4_status verify_quantized(digest *sum, const fp4_result_row *row, fp4_error *err)
{
    static const char *const operands[] = {"input", "weight", "gate", "up", "down"};
    static const char *const leaves[] = {"/codes", "/scales", "/tensor_scale", "/amax", NULL};
    fp4_status status = FP4_OK;
    path base;
    for (int i = 0; !status && i < FP4_COUNT(operands); i++) {
        snprintf(base.text, sizeof base.text, "/quantized/%s/%s/%s", row->layer, row->recipe,
                 operands[i]);
        status = add_tensors(sum, base.text, leaves, err);
    }
    *strrchr(base.text, '/') = 0;
    return status ? status : match(sum, base.text, row->quantized_checksum, err);
}

fp4_status fp4_verify_row(const fp4_result_reader *reader, const fp4_result_row *row, double *bytes,
                          fp4_error *err)
{
    if (!fp4_row_is(row, FP4_DONE) || !fp4_row_is_first(row)) return FP4_OK;
    digest output = {reader}, quantized = {reader};
    XXH3_64bits_reset(&output.hash);
    XXH3_64bits_reset(&quantized.hash);
    fp4_status status = verify_output(&output, row, err);
    if (!status && row->quantized_checksum[0]) status = verify_quantized(&quantized, row, err);
    *bytes += output.bytes + quantized.bytes;
    return status;
}

/* Values that are equal count as no error, even if they are not finite. */
static void add_values(fp4_errors *sum, void *const values[2], const fp4_dataset_info infos[2],
                       int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        const double x = fp4_load(values[0], i, (fp4_type)infos[0].element),
                     y = fp4_load(values[1], i, (fp4_type)infos[1].element);
        if (isfinite(x) && isfinite(y))
            fp4_errors_add(sum, x, y);
        else if (x != y && !(isnan(x) && isnan(y)))
            sum->noise = INFINITY;
    }
}

static fp4_status add_difference(const fp4_result_reader *const readers[2], const path names[2],
                                 fp4_errors *sum, fp4_error *err)
{
    const fp4_dataset_info infos[2] = {fp4_reader_find(readers[0], names[0].text),
                                       fp4_reader_find(readers[1], names[1].text)};
    if (!fp4_dataset_matches(&infos[0], infos[0].element, &infos[1].dims) ||
        infos[0].element > FP4_ELEMENT_FP32 || infos[1].element > FP4_ELEMENT_FP32) {
        sum->noise = INFINITY;
        return FP4_OK;
    }
    const int64_t total = fp4_dims_count(&infos[0].dims), max = fp4_min(total, CHUNK);
    void *const values[2] = {fp4_calloc(max, sizeof(float)), fp4_calloc(max, sizeof(float))};
    fp4_status status = FP4_OK;
    for (int64_t first = 0; !status && first < total; first += CHUNK) {
        const int64_t count = fp4_min(CHUNK, total - first);
        for (int i = 0; !status && i < 2; i++)
            status = fp4_reader_read(readers[i], names[i].text, first, count, values[i], err);
        add_values(sum, values, infos, count);
    }
    free(values[0]);
    free(values[1]);
    return status;
}

fp4_status fp4_output_distance(const fp4_result_reader *const readers[2], const fp4_result_row *row,
                               double *distance, fp4_error *err)
{
    path base, names[2];
    snprintf(base.text, sizeof base.text, "/outputs/%s/%s", row->layer, row->recipe);
    *distance = NAN;
    if (!fp4_reader_has(readers[0], base.text) || !fp4_reader_has(readers[1], base.text))
        return FP4_OK;
    fp4_errors sum = {0};
    fp4_status status = FP4_OK;
    for (int index = 0, found = 2; !status && found == 2; index++) {
        found = find_part(readers[0], base.text, index, "", &names[0]) +
                find_part(readers[1], base.text, index, "", &names[1]);
        if (found == 1) sum.noise = INFINITY;
        if (found == 2) status = add_difference(readers, names, &sum, err);
    }
    *distance = sum.noise == 0 ? 0 : sqrt(sum.noise / sum.signal);
    return status;
}
