#include <math.h>
#include <stdlib.h>

#include "quant/alloc.h"
#include "runner/report/report.h"
#include "runner/report/view.h"

json_t *fp4_json_of(fp4_field_kind kind, const void *value)
{
    if (kind == FP4_FIELD_INTEGER) {
        const int64_t number = *(const int64_t *)value;
        return number < 0 ? json_null() : json_integer(number);
    }
    if (kind == FP4_FIELD_REAL) {
        const double number = *(const double *)value;
        return isfinite(number) ? json_real(number) : json_null();
    }
    char *text = fp4_make_printable(fp4_text("%s", (const char *)value));
    json_t *string = json_string(text);
    free(text);
    return string;
}

void fp4_print_element(json_t *object, int64_t index)
{
    fputs(index ? ",\n" : "\n", stdout);
    json_dumpf(object, stdout, JSON_PRESERVE_ORDER);
    json_decref(object);
}

/* A line at a time, so that a large result needs no more memory than its rows. */
void fp4_print_json(const fp4_view *view)
{
    putchar('[');
    for (int64_t i = 0; i < view->count; i++) {
        const fp4_line *line = &view->lines[i];
        json_t *object = json_object();
        for (const fp4_line_field *own = view->fields; own < view->fields + view->field_count;
             own++)
            json_object_set_new(object, own->name,
                                fp4_json_of(own->kind, fp4_line_value(line, own)));
        if (fp4_view_has_reasons(view))
            json_object_set_new(object, "reason", json_string(fp4_reason_for(line).text));
        fp4_print_element(object, i);
    }
    puts("\n]");
}
