/* A result file's tables, through every report. The input chooses each field's type and then fills
 * the rows. HDF5's own structures stay sound, since they are not ours to parse. */
#include <stdlib.h>

#include "io/hdf5/library.h"
#include "quant/alloc.h"
#include "runner/report/report.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_ROWS = 4, MOST_BYTES = 1 << 15 };

typedef struct {
    const uint8_t *at, *end;
} input;

static uint8_t next(input *in)
{
    return in->at < in->end ? *in->at++ : 0;
}

/* Most choices give the right kind. Texts are short, unless they are too long for their field. */
static hid_t field_type(const fp4_field *field, int choice)
{
    switch (choice) {
    case 255: return H5Tcopy(H5T_STD_I32BE);
    case 254: return H5Tcopy(H5T_IEEE_F64LE);
    case 253: return fp4_hdf5_text_type(field->size + 3);
    case 252: return fp4_hdf5_text_type(1);
    default: break;
    }
    if (field->kind == FP4_FIELD_TEXT) return fp4_hdf5_text_type(8);
    return H5Tcopy(field->kind == FP4_FIELD_REAL ? H5T_IEEE_F64LE : H5T_STD_I64LE);
}

/* A row whose seal is wrong counts as pending, so the seal is left out unless it is asked for. */
static hid_t row_type(input *in, const fp4_table *table)
{
    const hid_t type = H5Tcreate(H5T_COMPOUND, MOST_BYTES / MOST_ROWS);
    size_t offset = 0;
    for (const fp4_field *field = table->fields; field < table->fields + table->count; field++) {
        const int choice = next(in);
        if ((choice == 251) != (strcmp(field->name, "row_checksum") == 0)) continue;
        const hid_t own = field_type(field, choice);
        H5Tinsert(type, field->name, offset, own);
        offset += H5Tget_size(own);
        fp4_hdf5_close(own);
    }
    H5Tset_size(type, offset ? offset : 1);
    return type;
}

static void set_text(hid_t type, char *row, const char *name, const char *text)
{
    const int index = H5Tget_member_index(type, name);
    if (index >= 0) strncpy(row + H5Tget_member_offset(type, index), text, 8);
}

/* Some rows get a status, and the names that lead to the other tables. */
static void write_table(input *in, hid_t file, const char *name, const fp4_table *table)
{
    static char rows[MOST_BYTES];
    static const char *const statuses[] = {FP4_DONE, FP4_FAILED, FP4_PENDING};
    const hsize_t count = (next(in) + 1) % (MOST_ROWS + 1);
    const hid_t type = row_type(in, table), space = H5Screate_simple(1, &count, NULL);
    const size_t stride = H5Tget_size(type);
    for (char *row = rows; row < rows + count * stride; row += stride) {
        const int choice = next(in);
        for (size_t i = 0; i < stride; i++) row[i] = (char)next(in);
        if (choice % 4 < FP4_COUNT(statuses)) set_text(type, row, "status", statuses[choice % 4]);
        if (choice < 128) set_text(type, row, "layer", "a");
        if (choice < 128) set_text(type, row, "recipe", "r");
    }
    const hid_t links = H5Pcreate(H5P_LINK_CREATE);
    H5Pset_create_intermediate_group(links, true);
    const hid_t dataset = H5Dcreate2(file, name, type, space, links, H5P_DEFAULT, H5P_DEFAULT);
    H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, rows);
    const hid_t made[] = {dataset, links, space, type};
    for (int i = 0; i < FP4_COUNT(made); i++) fp4_hdf5_close(made[i]);
}

static void write_result(input *in, const char *path)
{
    remove(path);
    const hid_t file = fp4_hdf5_create(path), scalar = H5Screate(H5S_SCALAR);
    const hid_t version =
        H5Acreate2(file, "format_version", H5T_STD_I64LE, scalar, H5P_DEFAULT, H5P_DEFAULT);
    H5Awrite(version, H5T_NATIVE_INT, &(int){FP4_FORMAT_VERSION});
    write_table(in, file, "results", &fp4_results_table);
    write_table(in, file, "groups/a/r", &fp4_groups_table);
    write_table(in, file, "timings/a/r/trace", &fp4_trace_table);
    fp4_hdf5_close(version);
    fp4_hdf5_close(scalar);
    fp4_hdf5_close(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input in = {data, data + size};
    const int choice = next(&in), sort = next(&in) % fp4_results_table.count;
    const fp4_selection selection = {.by_expert = choice & 1,
                                     .worst = choice & 2 ? "2" : NULL,
                                     .sort =
                                         choice & 4 ? fp4_results_table.fields[sort].name : NULL};
    fp4_results results;
    fp4_view view = {0};
    fp4_error err;
    write_result(&in, "result.h5");
    if (!fp4_results_load("result.h5", true, &results, &err) &&
        !fp4_view_make(&view, &results, "result.h5", &selection, &err)) {
        fp4_print_view(&view);
        fp4_print_json(&view);
        fp4_print_csv(&view);
        if (choice == 8) fp4_write_page(&view, "result.h5", "page.html", &err); /* it syncs */
    }
    fp4_view_free(&view);
    fp4_results_free(&results);
    return 0;
}
