#include "io/result/element.h"

#include "io/hdf5/library.h"
#include "io/result/tables.h"

static const fp4_table *const tables[FP4_ELEMENT_COUNT] = {
    [FP4_ELEMENT_RESULT_ROW] = &fp4_results_table,      [FP4_ELEMENT_RANK_ROW] = &fp4_ranks_table,
    [FP4_ELEMENT_GROUP_ROW] = &fp4_groups_table,        [FP4_ELEMENT_TRACE_ROW] = &fp4_trace_table,
    [FP4_ELEMENT_MANIFEST_ENTRY] = &fp4_manifest_table, [FP4_ELEMENT_SHARE_ROW] = &fp4_shares_table,
};

int64_t fp4_element_size(fp4_element element)
{
    if (tables[element]) return (int64_t)tables[element]->row_size;
    if (element == FP4_ELEMENT_BYTE) return 1;
    return element >= FP4_ELEMENT_FP64 ? 8 : fp4_type_size((fp4_type)element);
}

static hid_t table_type(const fp4_table *table)
{
    const hid_t compound = H5Tcreate(H5T_COMPOUND, table->row_size);
    for (const fp4_field *field = table->fields; field < table->fields + table->count; field++) {
        const hid_t number = field->kind == FP4_FIELD_REAL ? H5T_IEEE_F64LE : H5T_STD_I64LE;
        const hid_t member =
            field->kind == FP4_FIELD_TEXT ? fp4_hdf5_text_type(field->size) : H5Tcopy(number);
        H5Tinsert(compound, field->name, field->offset, member);
        fp4_hdf5_close(member);
    }
    return compound;
}

hid_t fp4_element_hdf5_type(fp4_element element)
{
    if (tables[element]) return table_type(tables[element]);
    if (element == FP4_ELEMENT_BYTE) return H5Tcopy(H5T_STD_U8LE);
    if (element == FP4_ELEMENT_INT64) return H5Tcopy(H5T_STD_I64LE);
    if (element == FP4_ELEMENT_FP64) return H5Tcopy(H5T_IEEE_F64LE);
    return fp4_hdf5_float_type((fp4_type)element);
}
