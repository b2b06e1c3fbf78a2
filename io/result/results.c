#include "io/result/results.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "io/hdf5/library.h"
#include "io/result/reader.h"
#include "quant/alloc.h"

/* Where the file keeps a field. Its size is 0 if the file lacks it. */
typedef struct {
    size_t offset, size;
} member;

static member find_member(hid_t compound, const char *name, fp4_field_kind kind)
{
    const int index = H5Tget_member_index(compound, name);
    if (index < 0) return (member){0};
    const hid_t type = H5Tget_member_type(compound, index);
    const hid_t number = kind == FP4_FIELD_REAL ? H5T_IEEE_F64LE : H5T_STD_I64LE;
    const bool fits = kind == FP4_FIELD_TEXT
                          ? H5Tget_class(type) == H5T_STRING && H5Tis_variable_str(type) == 0
                          : H5Tequal(type, number) > 0;
    const member found = {H5Tget_member_offset(compound, index), fits ? H5Tget_size(type) : 0};
    fp4_hdf5_close(type);
    return found;
}

static void convert(const fp4_table *table, hid_t type, const char *raw, char *rows, int64_t count)
{
    const size_t stride = H5Tget_size(type);
    for (int64_t i = 0; i < count; i++) fp4_table_clear(table, rows + i * table->row_size);
    for (const fp4_field *field = table->fields; field < table->fields + table->count; field++) {
        const member from = find_member(type, field->name, field->kind);
        const size_t room = field->size - (field->kind == FP4_FIELD_TEXT);
        for (int64_t i = 0; i < count; i++)
            memcpy(rows + i * table->row_size + field->offset, raw + i * stride + from.offset,
                   from.size < room ? from.size : room);
    }
}

static void check_row_checksums(hid_t type, const char *raw, fp4_result_row *rows, int64_t count)
{
    const size_t stride = H5Tget_size(type);
    const member checksum = find_member(type, "row_checksum", FP4_FIELD_TEXT);
    for (int64_t i = 0; i < count && checksum.size > 0; i++) {
        char wanted[FP4_HASH_SIZE];
        fp4_hash_format(XXH3_64bits(raw + i * stride, checksum.offset), wanted);
        if (strcmp(wanted, rows[i].row_checksum) != 0) fp4_row_make_pending(&rows[i]);
    }
}

/* Returns the rows, which the caller frees, or NULL unless the dataset is a table that has the
 * field `needed`. */
static void *read_table(hid_t dataset, const fp4_table *table, const char *needed,
                        fp4_field_kind kind, int64_t *count)
{
    const hid_t type = H5Dget_type(dataset), space = H5Dget_space(dataset);
    const size_t stride = H5Tget_size(type);
    void *rows = NULL;
    *count = H5Sget_simple_extent_npoints(space);
    if (H5Tget_class(type) == H5T_COMPOUND && *count >= 0 && *count <= FP4_MAX_ITEMS &&
        stride <= 16 * table->row_size && find_member(type, needed, kind).size > 0) {
        char *raw = fp4_calloc(*count, stride);
        if (H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, raw) >= 0) {
            rows = fp4_calloc(*count, table->row_size);
            convert(table, type, raw, rows, *count);
            if (table == &fp4_results_table) check_row_checksums(type, raw, rows, *count);
        }
        free(raw);
    }
    fp4_hdf5_close(space);
    fp4_hdf5_close(type);
    return rows;
}

static fp4_status no_result(const char *path, fp4_error *err)
{
    return fp4_fail(err, FP4_ERR_INPUT,
                    "%s: not an fp4run result file; name one that `fp4run run` wrote", path);
}

static fp4_status open_result(fp4_result_reader *reader, const char *path, fp4_error *err)
{
    const fp4_status status = fp4_reader_open(reader, path, err);
    if (status) return status;
    const int64_t version = fp4_reader_attribute(reader, "format_version");
    if (version > FP4_FORMAT_VERSION)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: format version %" PRId64 " is newer than this fp4run's %d; upgrade",
                        path, version, FP4_FORMAT_VERSION);
    return version >= 1 && fp4_reader_has(reader, "results") ? FP4_OK : no_result(path, err);
}

fp4_status fp4_results_check(const char *path, fp4_error *err)
{
    fp4_result_reader reader;
    const fp4_status status = open_result(&reader, path, err);
    fp4_reader_close(&reader);
    return status;
}

static fp4_status read_rows(const fp4_result_reader *reader, fp4_results *results, fp4_error *err)
{
    const hid_t dataset = H5Dopen2(reader->file, "results", H5P_DEFAULT);
    int64_t count = 0;
    results->rows = read_table(dataset, &fp4_results_table, "status", FP4_FIELD_TEXT, &count);
    fp4_hdf5_close(dataset);
    if (!results->rows) return no_result(reader->path, err);
    results->count = count;
    results->groups = fp4_calloc(count, sizeof *results->groups);
    results->shares = fp4_calloc(count, sizeof *results->shares);
    results->traces = fp4_calloc(count, sizeof *results->traces);
    return FP4_OK;
}

static fp4_status read_manifest(const fp4_result_reader *reader, fp4_manifest *manifest,
                                fp4_error *err)
{
    if (!fp4_reader_has(reader, "manifest")) return FP4_OK;
    const hid_t dataset = H5Dopen2(reader->file, "manifest", H5P_DEFAULT);
    manifest->entries =
        read_table(dataset, &fp4_manifest_table, "item", FP4_FIELD_INTEGER, &manifest->count);
    fp4_hdf5_close(dataset);
    if (!manifest->entries)
        return fp4_fail(err, FP4_ERR_INPUT, "%s: /manifest is damaged; copy the file again",
                        reader->path);
    fp4_manifest_index(manifest);
    return FP4_OK;
}

static fp4_status read_groups(hid_t file, const char *path, const fp4_result_row *row,
                              fp4_groups *groups, fp4_error *err)
{
    char name[2 * FP4_NAME_SIZE + 16];
    snprintf(name, sizeof name, "/groups/%s/%s", row->layer, row->recipe);
    const hid_t dataset = H5Dopen2(file, name, H5P_DEFAULT);
    if (dataset < 0) return FP4_OK;
    groups->rows =
        read_table(dataset, &fp4_groups_table, "rows", FP4_FIELD_INTEGER, &groups->count);
    fp4_hdf5_close(dataset);
    if (!groups->rows)
        return fp4_fail(err, FP4_ERR_INPUT,
                        "%s: %s is damaged, or not a table of groups; run the job again", path,
                        name);
    if (!fp4_row_is(row, FP4_DONE)) {
        free(groups->rows); /* they are zeros, or partly written */
        groups->rows = NULL;
    }
    return FP4_OK;
}

static void read_trace(hid_t file, const fp4_result_row *row, fp4_trace *trace)
{
    if (!fp4_row_is(row, FP4_DONE) || row->unequal_repeats < 0) return;
    char *group = fp4_timings_path(row->layer, row->recipe, row->variant);
    char *name = fp4_text("%s/trace", group);
    const hid_t dataset = H5Dopen2(file, name, H5P_DEFAULT);
    if (dataset >= 0)
        trace->rows =
            read_table(dataset, &fp4_trace_table, "time_s", FP4_FIELD_REAL, &trace->count);
    if (!trace->rows) trace->count = 0;
    fp4_hdf5_close(dataset);
    free(name);
    free(group);
}

static void read_shares(const fp4_result_reader *reader, const fp4_result_row *row,
                        fp4_shares *shares)
{
    if (!fp4_row_is(row, FP4_DONE) || row->ranks <= 0) return;
    char *group = fp4_timings_path(row->layer, row->recipe, row->variant);
    char *table = fp4_text("%s/shares", group), *matrix = fp4_text("%s/traffic", group);
    const hid_t dataset = H5Dopen2(reader->file, table, H5P_DEFAULT);
    const fp4_dataset_info info = fp4_reader_find(reader, matrix);
    int64_t count = 0;
    fp4_error err;
    if (dataset >= 0)
        shares->rows = read_table(dataset, &fp4_shares_table, "rank", FP4_FIELD_INTEGER, &count);
    if (shares->rows &&
        fp4_dataset_matches(&info, FP4_ELEMENT_INT64, &(fp4_dims){2, {count, count}})) {
        shares->traffic = fp4_calloc(count * count, sizeof *shares->traffic);
        if (!fp4_reader_read(reader, matrix, 0, count * count, shares->traffic, &err))
            shares->count = count;
    }
    fp4_hdf5_close(dataset);
    free(matrix);
    free(table);
    free(group);
}

fp4_status fp4_results_load(const char *path, bool with_groups, fp4_results *results,
                            fp4_error *err)
{
    *results = (fp4_results){0};
    fp4_status status = open_result(&results->reader, path, err);
    if (!status) status = read_rows(&results->reader, results, err);
    if (!status) status = read_manifest(&results->reader, &results->manifest, err);
    const hid_t file = results->reader.file;
    for (int64_t i = 0; !status && with_groups && i < results->count; i++) {
        const fp4_result_row *row = &results->rows[i];
        if (fp4_row_is_first(row)) status = read_groups(file, path, row, &results->groups[i], err);
        read_trace(file, row, &results->traces[i]);
        read_shares(&results->reader, row, &results->shares[i]);
    }
    return status;
}

void fp4_results_free(fp4_results *results)
{
    for (int64_t i = 0; i < results->count; i++) {
        free(results->groups[i].rows);
        free(results->traces[i].rows);
        free(results->shares[i].rows);
        free(results->shares[i].traffic);
    }
    free(results->groups);
    free(results->traces);
    free(results->shares);
    free(results->rows);
    fp4_manifest_free(&results->manifest);
    fp4_reader_close(&results->reader);
    *results = (fp4_results){0};
}

void fp4_results_append_ranks(const fp4_results *results, fp4_rank_row **ranks, int64_t *count)
{
    const fp4_dataset_info info = fp4_reader_find(&results->reader, "ranks");
    const int64_t more = fp4_min(fp4_dims_count(&info.dims), FP4_MAX_ITEMS);
    fp4_error err;
    if (info.element != FP4_ELEMENT_RANK_ROW || more == 0) return;
    *ranks = fp4_resize(*ranks, (*count + more) * sizeof **ranks);
    if (!fp4_reader_read(&results->reader, "ranks", 0, more, *ranks + *count, &err)) *count += more;
}

static int by_name(const void *a, const void *b)
{
    return fp4_row_order(*(const fp4_result_row *const *)a, *(const fp4_result_row *const *)b);
}

fp4_row_index fp4_index_rows(const fp4_result_row *rows, int64_t count)
{
    const fp4_row_index index = {fp4_calloc(count, sizeof(const fp4_result_row *)), count};
    for (int64_t i = 0; i < count; i++) index.sorted[i] = &rows[i];
    qsort(index.sorted, count, sizeof(const fp4_result_row *), by_name);
    return index;
}

const fp4_result_row *fp4_find_row(const fp4_row_index *index, const fp4_result_row *like)
{
    const fp4_result_row **found =
        bsearch(&like, index->sorted, index->count, sizeof(const fp4_result_row *), by_name);
    return found ? *found : NULL;
}

fp4_row_index fp4_rows_of_layer(const fp4_row_index *index, const char *layer)
{
    int64_t first = 0;
    for (int64_t end = index->count; first < end;) {
        const int64_t middle = (first + end) / 2;
        if (strcmp(index->sorted[middle]->layer, layer) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    fp4_row_index part = {index->sorted + first};
    while (first + part.count < index->count && !strcmp(part.sorted[part.count]->layer, layer))
        part.count++;
    return part;
}
