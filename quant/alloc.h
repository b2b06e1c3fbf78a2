/* Host memory for bookkeeping: names, lists and tables, whose sizes the job's limits bound.
 * These calls never return NULL, and end the process instead, so libfp4run does not use them.
 * Tensors and workspaces, whose allocation can be recovered from, come from kernels/pool.h. */
#ifndef FP4_QUANT_ALLOC_H
#define FP4_QUANT_ALLOC_H

#include <stddef.h>

#include "quant/error.h"

#ifdef __cplusplus
extern "C" {
#endif

#define FP4_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Sets what ends the process when bookkeeping finds no memory. It must not return. */
void fp4_on_no_memory(void (*handler)(void));

void fp4_no_memory(void) __attribute__((noreturn));

/* Zeroed memory, for free(). */
void *fp4_calloc(size_t count, size_t size) __attribute__((returns_nonnull));

void *fp4_resize(void *memory, size_t bytes) __attribute__((returns_nonnull));

/* Gives `array`, which holds `count` elements and came from this call or is NULL, room for one
 * more. The new element is zeroed. */
void *fp4_grow(void *array, size_t count, size_t size) __attribute__((returns_nonnull));

/* Formatted text, for free(). */
char *fp4_text(const char *format, ...) FP4_PRINTF(1, 2) __attribute__((returns_nonnull));

#ifdef __cplusplus
}
#endif
#endif
