/* Messages on standard error, and exit statuses. */
#ifndef FP4_RUNNER_SAY_H
#define FP4_RUNNER_SAY_H

#include <stdint.h>
#include <stdio.h>

#include "io/text.h"
#include "quant/error.h"

typedef enum {
    FP4_EXIT_DONE = 0,
    FP4_EXIT_FAILED = 1,   /* some item failed */
    FP4_EXIT_USAGE = 2,    /* bad usage, job or input; nothing was written */
    FP4_EXIT_FAULT = 3,    /* the disk or a device failed */
    FP4_EXIT_STOPPED = 75, /* work is left */
} fp4_exit;

/* Prints "fp4run: ", the message and a newline in one write, so that ranks do not mix lines. */
void fp4_say(const char *format, ...) FP4_PRINTF(1, 2);

/* Prints the error, if `status` is one, and gives the exit status that goes with it. */
fp4_exit fp4_print_if_error(fp4_status status, const fp4_error *err);

fp4_exit fp4_exit_for(fp4_status status);

/* Seconds on a clock that only goes forward. */
double fp4_now(void);

/* Nanoseconds since 1970. */
int64_t fp4_wall_clock_ns(void);

#endif
