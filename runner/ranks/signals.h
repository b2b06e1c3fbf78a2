/* Requests to stop a run, and a counter that shows the watchdog that work is still progressing. Any
 * thread may call these. */
#ifndef FP4_RUNNER_RANKS_SIGNALS_H
#define FP4_RUNNER_RANKS_SIGNALS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum { FP4_STOP_NONE, FP4_STOP_SIGNAL, FP4_STOP_TIME_LIMIT, FP4_STOP_BY_RANK_0 } fp4_stop;

/* From this call on, SIGUSR1, SIGTERM and SIGINT ask the run to stop. */
void fp4_catch_stop_signals(void);

/* Asks the run to stop if an item of `item_s` seconds would end too close to Slurm's time limit. */
void fp4_check_time_limit(double item_s);

/* If it is called several times, the first reason is kept. */
void fp4_ask_to_stop(fp4_stop reason);
fp4_stop fp4_stop_reason(void);

static inline bool fp4_stop_is_asked(void)
{
    return fp4_stop_reason() != FP4_STOP_NONE;
}

/* Long work calls fp4_note_activity() as it goes, and fp4_activity_count() counts those calls. */
void fp4_note_activity(void);
uint64_t fp4_activity_count(void);

#endif
