#include "runner/ranks/signals.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

static const double TIME_TO_LEAVE_S = 60;

static atomic_int first_reason;
static atomic_ulong activity_count;
static double deadline = INFINITY; /* the Unix time by which items must end */

void fp4_ask_to_stop(fp4_stop reason)
{
    atomic_compare_exchange_strong(&first_reason, &(int){FP4_STOP_NONE}, reason);
}

fp4_stop fp4_stop_reason(void)
{
    return first_reason;
}

static void note(int number)
{
    fp4_ask_to_stop(FP4_STOP_SIGNAL);
}

void fp4_catch_stop_signals(void)
{
    struct sigaction action = {.sa_handler = note, .sa_flags = SA_RESTART};
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    action.sa_flags |= SA_RESETHAND; /* a second Ctrl-C ends the process at once */
    sigaction(SIGINT, &action, NULL);

    const char *text = getenv("SLURM_JOB_END_TIME");
    const double end = text ? strtod(text, NULL) : 0, left = end - (double)time(NULL);
    /* An end time in the past means that the limit was extended, which the variable does not
     * show. */
    if (left > 0) deadline = end - fmin(TIME_TO_LEAVE_S, left / 4);
}

void fp4_check_time_limit(double item_s)
{
    if ((double)time(NULL) + item_s >= deadline) fp4_ask_to_stop(FP4_STOP_TIME_LIMIT);
}

void fp4_note_activity(void)
{
    activity_count++;
}

uint64_t fp4_activity_count(void)
{
    return activity_count;
}
