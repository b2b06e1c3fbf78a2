/* SIGUSR1, SIGTERM and SIGINT ask a run to stop once the items that it has begun are recorded. */
#ifndef FP4_RUNNER_RUN_SIGNALS_H
#define FP4_RUNNER_RUN_SIGNALS_H

#include <stdbool.h>

void fp4_catch_stop_signals(void);

/* Whether one has reached this process. */
bool fp4_stop_is_asked(void);

#endif
