#include "runner/say.h"

#include <stdarg.h>
#include <time.h>

#include "quant/alloc.h"

void fp4_say(const char *format, ...)
{
    char text[2 * sizeof(fp4_error)];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, "fp4run: %s\n", fp4_make_printable(text));
}

fp4_exit fp4_exit_for(fp4_status status)
{
    if (status == FP4_OK) return FP4_EXIT_DONE;
    return status == FP4_ERR_INPUT ? FP4_EXIT_USAGE : FP4_EXIT_FAULT;
}

fp4_exit fp4_conclude(fp4_status status, const fp4_error *err)
{
    if (status) fp4_say("%s", err->text);
    return fp4_exit_for(status);
}

/* The bytes in a well-formed character that is not a control; otherwise 0. */
static int printable_length(const unsigned char *text)
{
    static const unsigned least[] = {0, 0, 0xA0, 0x800, 0x10000};
    if (text[0] < 0x80) return text[0] >= ' ' && text[0] != 0x7F;
    if (text[0] < 0xC0 || text[0] > 0xF4) return 0;
    const int length = 2 + (text[0] >= 0xE0) + (text[0] >= 0xF0);
    unsigned code = text[0] & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3F);
    }
    const int surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= least[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

char *fp4_make_printable(char *text)
{
    for (char *at = text; *at;) {
        const int length = printable_length((unsigned char *)at);
        if (length == 0) *at++ = '?';
        at += length;
    }
    return text;
}

fp4_words fp4_bytes_in_words(double bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    int unit = 0;
    for (; bytes >= 1024 && unit + 1 < FP4_COUNT(units); unit++) bytes /= 1024;
    fp4_words words;
    snprintf(words.text, sizeof words.text, "%.*f %s", unit > 0, bytes, units[unit]);
    return words;
}

fp4_words fp4_counted(long long count, const char *noun)
{
    fp4_words words;
    snprintf(words.text, sizeof words.text, "%lld %s%s", count, noun, count == 1 ? "" : "s");
    return words;
}

double fp4_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
