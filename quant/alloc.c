#include "quant/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void (*no_memory)(void) = abort;

void fp4_on_no_memory(void (*handler)(void))
{
    no_memory = handler;
}

void fp4_no_memory(void)
{
    no_memory();
    abort();
}

static void *checked(void *memory)
{
    if (!memory) fp4_no_memory();
    return memory;
}

void *fp4_resize(void *memory, size_t bytes)
{
    return checked(realloc(memory, bytes));
}

void *fp4_calloc(size_t count, size_t size)
{
    return checked(calloc(count ? count : 1, size ? size : 1));
}

void *fp4_grow(void *array, size_t count, size_t size)
{
    /* The capacity is the next power of two, so callers need not store it. */
    if ((count & (count - 1)) == 0)
        array = checked(reallocarray(array, count ? 2 * count : 1, size));
    memset((char *)array + count * size, 0, size);
    return array;
}

char *fp4_text(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    const int length = vasprintf(&text, format, args);
    va_end(args);
    return checked(length < 0 ? NULL : text);
}
