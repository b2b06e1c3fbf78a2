#include "runner/job/diagnostics.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "quant/alloc.h"
#include "runner/say.h"

bool fp4_is_override(const config_setting_t *setting)
{
    return config_setting_source_line(setting) == 0 && !config_setting_is_root(setting);
}

fp4_location fp4_location_of_line(const fp4_diagnostics *list, int line)
{
    return list->locations[line - 1];
}

fp4_error fp4_setting_place(const fp4_diagnostics *list, const config_setting_t *setting)
{
    fp4_error place = {"--set"};
    if (!setting || config_setting_is_root(setting)) {
        fp4_error_set(&place, "%s", list->path);
    } else if (!fp4_is_override(setting)) {
        const fp4_location written =
            fp4_location_of_line(list, (int)config_setting_source_line(setting));
        fp4_error_set(&place, "%s:%d", written.path, written.line);
    }
    return place;
}

bool fp4_diagnose_verbatim(fp4_diagnostics *list, const char *text)
{
    list->reported++;
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->texts[i], text) == 0) return false;
    if (list->count < FP4_MAX_DIAGNOSTICS) list->texts[list->count++] = fp4_text("%s", text);
    return false;
}

/* An unprintable character in a message is shown as ?, and is probably what caused the error, so
 * this adds a hint about it. */
static void explain_unprintable(fp4_error *err)
{
    fp4_error shown = *err;
    if (strcmp(fp4_make_printable(shown.text), err->text) == 0) return;
    fp4_error_set(err, "%s; %s", shown.text,
                  strpbrk(err->text, "\n\r\t\f")
                      ? "a ? here is \\n, \\r, \\t or \\f, so write / between folders"
                      : "a ? here is no printable character, so save the file as UTF-8");
}

bool fp4_diagnose(fp4_diagnostics *list, const config_setting_t *location, const char *format, ...)
{
    fp4_error err;
    va_list args;
    va_start(args, format);
    vsnprintf(err.text, sizeof err.text, format, args);
    va_end(args);
    explain_unprintable(&err);
    fp4_error_prefix(&err, "%s", fp4_setting_place(list, location).text);
    return fp4_diagnose_verbatim(list, err.text);
}

void fp4_diagnostics_print(const fp4_diagnostics *list)
{
    for (int i = 0; i < list->count; i++) fp4_say("%s", list->texts[i]);
    if (list->count == FP4_MAX_DIAGNOSTICS) fp4_say("there may be more errors; mend these first");
}

void fp4_diagnostics_free(fp4_diagnostics *list)
{
    while (list->count > 0) free(list->texts[--list->count]);
    free(list->locations);
    fp4_arena_free(&list->paths);
}
