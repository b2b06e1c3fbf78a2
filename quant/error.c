#include "quant/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void fp4_error_set(fp4_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->text, sizeof err->text, format, args);
    va_end(args);
}

void fp4_error_prefix(fp4_error *err, const char *format, ...)
{
    const fp4_error cause = *err;
    char place[sizeof err->text / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(place, sizeof place, format, args);
    va_end(args);
    fp4_error_set(err, "%s: %s", place, cause.text);
}
