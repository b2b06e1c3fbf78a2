#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#include "quant/alloc.h"
#include "runner/report/rows.h"

static json_t *json_of(const fp4_field *field, const void *value)
{
    if (field->kind == FP4_FIELD_INTEGER) {
        const int64_t number = *(const int64_t *)value;
        return number < 0 ? json_null() : json_integer(number);
    }
    if (field->kind == FP4_FIELD_REAL) {
        const double number = *(const double *)value;
        return isfinite(number) ? json_real(number) : json_null();
    }
    char *text = fp4_make_printable(fp4_text("%s", (const char *)value));
    json_t *string = json_string(text);
    free(text);
    return string;
}

/* A row at a time, so that a large result needs no more memory than its rows. */
void fp4_print_json(const fp4_row *rows, int64_t count)
{
    const fp4_table *table = &fp4_results_table;
    putchar('[');
    for (int64_t i = 0; i < count; i++) {
        json_t *object = json_object();
        for (const fp4_field *field = table->fields; field < table->fields + table->count; field++)
            json_object_set_new(object, field->name,
                                json_of(field, (const char *)&rows[i] + field->offset));
        fputs(i ? ",\n" : "\n", stdout);
        json_dumpf(object, stdout, JSON_PRESERVE_ORDER);
        json_decref(object);
    }
    puts("\n]");
}
