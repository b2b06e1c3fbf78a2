#include "runner/say.h"

#include <stdarg.h>
#include <stdlib.h>
#include <time.h>

#include "quant/alloc.h"

void fp4_say(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    const int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0) fp4_no_memory();
    fprintf(stderr, "fp4run: %s\n", fp4_make_printable(text));
    free(text);
}

fp4_exit fp4_exit_for(fp4_status status)
{
    if (status == FP4_OK) return FP4_EXIT_DONE;
    if (status == FP4_STOPPED) return FP4_EXIT_STOPPED;
    return status == FP4_ERR_INPUT ? FP4_EXIT_USAGE : FP4_EXIT_FAULT;
}

fp4_exit fp4_print_if_error(fp4_status status, const fp4_error *err)
{
    if (status) fp4_say("%s", err->text);
    return fp4_exit_for(status);
}

double fp4_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int64_t fp4_wall_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
