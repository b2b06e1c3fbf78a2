#include "runner/ranks/signals.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

static const double TIME_TO_LEAVE_S = 60;

static atomic_int first_reason;
static atomic_ulong pulses;
static double last_moment = INFINITY; /* for ending an item, by the calendar */

void fp4_ask_to_stop(fp4_stop reason)
{
    atomic_compare_exchange_strong(&first_reason, &(int){FP4_GO_ON}, reason);
}

fp4_stop fp4_stop_reason(void)
{
    return first_reason;
}

static void note(int number)
{
    fp4_ask_to_stop(FP4_ON_A_SIGNAL);
}

void fp4_catch_stop_signals(void)
{
    struct sigaction action = {.sa_handler = note, .sa_flags = SA_RESTART};
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    action.sa_flags |= SA_RESETHAND; /* whoever presses Ctrl-C twice does not want to wait */
    sigaction(SIGINT, &action, NULL);

    const char *text = getenv("SLURM_JOB_END_TIME");
    const double end = text ? strtod(text, NULL) : 0, left = end - (double)time(NULL);
    /* A limit that has passed was extended, which the variable does not show. */
    if (left > 0) last_moment = end - fmin(TIME_TO_LEAVE_S, left / 4);
}

void fp4_mind_time_limit(double item_s)
{
    if ((double)time(NULL) + item_s >= last_moment) fp4_ask_to_stop(FP4_AT_TIME_LIMIT);
}

void fp4_pulse(void)
{
    pulses++;
}

uint64_t fp4_pulses(void)
{
    return pulses;
}
