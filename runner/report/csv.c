#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "runner/report/report.h"
#include "runner/report/view.h"

/* Semicolons are quoted too, since many spreadsheets split at them. */
static void put_text(const char *given)
{
    char *text = fp4_make_printable(fp4_text("%s", given));
    const bool quoted = strpbrk(text, ",;\"") != NULL;
    if (quoted) putchar('"');
    /* Without the apostrophe, a spreadsheet would run such a text as a formula. */
    if (text[0] && strchr("=+-@", text[0])) putchar('\'');
    for (const char *at = text; *at; at++) {
        if (*at == '"') putchar('"');
        putchar(*at);
    }
    if (quoted) putchar('"');
    free(text);
}

/* Prints the fewest digits, from 15 up, that read back as the same double. */
static void put_real(double value)
{
    char text[32];
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value) break;
    }
    fputs(text, stdout);
}

/* A value that is null in the JSON is an empty field here. */
static void put_value(fp4_field_kind kind, const void *value)
{
    if (kind == FP4_FIELD_TEXT) put_text(value);
    if (kind == FP4_FIELD_REAL && isfinite(*(const double *)value))
        put_real(*(const double *)value);
    if (kind == FP4_FIELD_INTEGER && *(const int64_t *)value >= 0)
        printf("%" PRId64, *(const int64_t *)value);
}

void fp4_print_csv(const fp4_view *view)
{
    for (int f = 0; f < view->field_count; f++) printf("%s%s", f ? "," : "", view->fields[f].name);
    fputs(fp4_view_has_reasons(view) ? ",reason\r\n" : "\r\n", stdout);
    for (int64_t i = 0; i < view->count; i++) {
        const fp4_line *line = &view->lines[i];
        for (int f = 0; f < view->field_count; f++) {
            if (f) putchar(',');
            put_value(view->fields[f].kind, fp4_line_value(line, &view->fields[f]));
        }
        if (fp4_view_has_reasons(view)) {
            putchar(',');
            put_text(fp4_reason_for(line).text);
        }
        fputs("\r\n", stdout);
    }
}
