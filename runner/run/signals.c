#include "runner/run/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_bool asked;

static void note(int number)
{
    asked = true;
}

void fp4_catch_stop_signals(void)
{
    struct sigaction action = {.sa_handler = note, .sa_flags = SA_RESTART};
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    action.sa_flags |= SA_RESETHAND; /* whoever presses Ctrl-C twice does not want to wait */
    sigaction(SIGINT, &action, NULL);
}

bool fp4_stop_is_asked(void)
{
    return asked;
}
