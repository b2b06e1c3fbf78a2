/* How every folder reports errors. Only runner/ prints or exits. */
#ifndef FP4_QUANT_ERROR_H
#define FP4_QUANT_ERROR_H

#include <stdbool.h>

#include "quant/types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A fault ends the run. Any other failure is its item's alone. */
static inline bool fp4_is_fault(fp4_status status)
{
    return status == FP4_ERR_DISK || status == FP4_ERR_DEVICE;
}

#define FP4_PRINTF(text, first) __attribute__((format(printf, text, first)))

void fp4_error_set(fp4_error *err, const char *format, ...) FP4_PRINTF(2, 3);

/* Puts the place and ": " in front of the cause that *err already holds. */
void fp4_error_prefix(fp4_error *err, const char *format, ...) FP4_PRINTF(2, 3);

/* Stores a message and yields `status`. A macro, so that analysers see which status it is. */
#define fp4_fail(err, status, ...) (fp4_error_set(err, __VA_ARGS__), (status))

#ifdef __cplusplus
}
#endif
#endif
