/* What asks a run to stop, and what shows that its work still moves. Any thread may call these. */
#ifndef FP4_RUNNER_RANKS_SIGNALS_H
#define FP4_RUNNER_RANKS_SIGNALS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum { FP4_STOP_NONE, FP4_STOP_SIGNAL, FP4_STOP_TIME_LIMIT, FP4_STOP_BY_RANK_0 } fp4_stop;

/* From now on SIGUSR1, SIGTERM and SIGINT ask it. */
void fp4_catch_stop_signals(void);

/* Asks it if Slurm's time limit would soon leave no time for an item that takes so long. */
void fp4_check_time_limit(double item_s);

/* The first reason stands. */
void fp4_ask_to_stop(fp4_stop reason);
fp4_stop fp4_stop_reason(void);

static inline bool fp4_stop_is_asked(void)
{
    return fp4_stop_reason() != FP4_STOP_NONE;
}

/* Long work calls the first as it goes, and the second counts those calls. */
void fp4_note_activity(void);
uint64_t fp4_activity_count(void);

#endif
