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

fp4_place fp4_place_of_line(const fp4_complaints *list, int line)
{
    return list->places[line - 1];
}

bool fp4_complain_as_is(fp4_complaints *list, const char *text)
{
    list->made++;
    for (int i = 0; i < list->kept; i++)
        if (strcmp(list->texts[i], text) == 0) return false;
    if (list->kept < FP4_MOST_COMPLAINTS) list->texts[list->kept++] = fp4_text("%s", text);
    return false;
}

/* A message shows such a character as ?, and it is the likely cause. */
static void explain_unprintable(fp4_error *err)
{
    fp4_error shown = *err;
    if (strcmp(fp4_make_printable(shown.text), err->text) == 0) return;
    fp4_error_set(err, "%s; %s", shown.text,
                  strpbrk(err->text, "\n\r\t\f")
                      ? "a ? here is \\n, \\r, \\t or \\f, so write / between folders"
                      : "a ? here is no printable character, so save the file as UTF-8");
}

bool fp4_complain(fp4_complaints *list, const config_setting_t *place, const char *format, ...)
{
    fp4_error err;
    va_list args;
    va_start(args, format);
    vsnprintf(err.text, sizeof err.text, format, args);
    va_end(args);
    explain_unprintable(&err);
    if (!place || config_setting_is_root(place)) {
        fp4_error_prefix(&err, "%s", list->path);
    } else if (fp4_is_override(place)) {
        fp4_error_prefix(&err, "--set");
    } else {
        const fp4_place written = fp4_place_of_line(list, (int)config_setting_source_line(place));
        fp4_error_prefix(&err, "%s:%d", written.path, written.line);
    }
    return fp4_complain_as_is(list, err.text);
}

void fp4_complaints_print(const fp4_complaints *list)
{
    for (int i = 0; i < list->kept; i++) fp4_say("%s", list->texts[i]);
    if (list->kept == FP4_MOST_COMPLAINTS) fp4_say("there may be more errors; mend these first");
}

void fp4_complaints_free(fp4_complaints *list)
{
    while (list->kept > 0) free(list->texts[--list->kept]);
    free(list->places);
    fp4_arena_free(&list->paths);
}
