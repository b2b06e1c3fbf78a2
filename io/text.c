#include "io/text.h"

#include <fnmatch.h>
#include <string.h>

#include "quant/alloc.h"

/* The length in bytes of the next character, or 0 if it is a control or is not valid UTF-8. */
static int printable_length(const unsigned char *text)
{
    static const unsigned min[] = {0, 0, 0xA0, 0x800, 0x10000};
    if (text[0] < 0x80) return text[0] >= ' ' && text[0] != 0x7F;
    if (text[0] < 0xC0 || text[0] > 0xF4) return 0;
    const int length = 2 + (text[0] >= 0xE0) + (text[0] >= 0xF0);
    unsigned code = text[0] & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3F);
    }
    const int surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= min[length] && code <= 0x10FFFF && !surrogate ? length : 0;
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

fp4_short_text fp4_format_bytes(double bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    int unit = 0;
    for (; bytes >= 1024 && unit + 1 < FP4_COUNT(units); unit++) bytes /= 1024;
    fp4_short_text words;
    snprintf(words.text, sizeof words.text, "%.*f %s", unit > 0, bytes, units[unit]);
    return words;
}

fp4_short_text fp4_format_count(long long count, const char *noun)
{
    fp4_short_text words;
    snprintf(words.text, sizeof words.text, "%lld %s%s", count, noun, count == 1 ? "" : "s");
    return words;
}

bool fp4_starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

bool fp4_ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

bool fp4_matches_any(const char *text, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, text, 0) != 0) patterns++;
    return *patterns != NULL;
}

int fp4_compare_texts(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

FILE *fp4_open_text(char **text, size_t *size)
{
    FILE *out = open_memstream(text, size);
    if (!out) fp4_no_memory();
    return out;
}

void fp4_close_text(FILE *out)
{
    if (ferror(out) || fclose(out) != 0) fp4_no_memory();
}
