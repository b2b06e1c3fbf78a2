#include "kernels/check/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "kernels/device.h"
#include "quant/alloc.h"

enum {
    USUAL_SECONDS = 120, /* starting a driver on a busy node can take half a minute */
    SECONDS_TO_DIE = 5,
    LOOK_MS = 10,
};

typedef struct verdict {
    const fp4_kernel *kernel;
    int device;
    char *failure;
    struct verdict *next;
} verdict;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static verdict *verdicts;
static void (*tell)(const char *format, ...);

void fp4_on_trial_failure(void (*say)(const char *format, ...))
{
    tell = say;
}

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Gives 0 or an errno. A rank has threads and pinned memory, which fork() would not suit. */
static int spawn(char *const *arguments, int output, pid_t *child)
{
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t blocked; /* a request to stop the job is the rank's to handle, and no failure */
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGUSR1);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &blocked);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    const int error = posix_spawn(child, arguments[0], &files, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return error;
}

/* As waitpid(), but 0 once the time is up. */
static pid_t wait_at_most(pid_t child, double seconds, int *status)
{
    const double deadline = seconds_now() + seconds;
    pid_t ended;
    while ((ended = waitpid(child, status, WNOHANG)) == 0 && seconds_now() < deadline)
        poll(NULL, 0, LOOK_MS);
    return ended;
}

/* The child says one line at most, which the pipe holds until it has ended. */
static char *await_failure(pid_t child, int from_child, double seconds)
{
    int status = 0;
    const pid_t ended = wait_at_most(child, seconds, &status);
    if (ended < 0) return fp4_text("the trial's end was not seen: %s", strerror(errno));
    if (ended == 0) {
        kill(child, SIGKILL);
        wait_at_most(child, SECONDS_TO_DIE, &status); /* one that is stuck in a driver may not */
        return fp4_text("it did not finish within %g s (FP4RUN_TRIAL_SECONDS)", seconds);
    }
    if (WIFSIGNALED(status)) return fp4_text("it crashed: %s", strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) == 0) return NULL;
    fp4_error said = {0};
    if (read(from_child, said.text, sizeof said.text - 1) <= 0)
        return fp4_text("the trial ended with status %d", WEXITSTATUS(status));
    return fp4_text("%.*s", (int)strcspn(said.text, "\n"), said.text);
}

static char *run_trial(const fp4_device *device, const fp4_kernel *kernel, double seconds)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return fp4_text("the trial could not start: %s", strerror(errno));
    char index[16], *program = fp4_companion_path("fp4run-trial");
    snprintf(index, sizeof index, "%d", device->index);
    char *const arguments[] = {program, (char *)device->backend->name, index, (char *)kernel->name,
                               NULL};
    pid_t child = 0;
    const int error = spawn(arguments, ends[1], &child);
    close(ends[1]);
    char *failure = error ? fp4_text("%s could not start: %s", program, strerror(error))
                          : await_failure(child, ends[0], seconds);
    close(ends[0]);
    free(program);
    return failure;
}

static char *find_failure(const fp4_device *device, const fp4_kernel *kernel)
{
    const char *asked = getenv("FP4RUN_TRIAL_SECONDS");
    if (!asked || !asked[0]) return run_trial(device, kernel, USUAL_SECONDS);
    char *end;
    const double seconds = strtod(asked, &end);
    if (*end || !(seconds >= 0))
        return fp4_text("FP4RUN_TRIAL_SECONDS is \"%s\"; set it to a number, 0 or more", asked);
    return seconds == 0 ? NULL : run_trial(device, kernel, seconds);
}

static const verdict *add_verdict(const fp4_device *device, const fp4_kernel *kernel)
{
    verdict *fresh = fp4_calloc(1, sizeof *fresh);
    char *cause = find_failure(device, kernel);
    *fresh = (verdict){kernel, device->index, NULL, verdicts};
    if (cause) fresh->failure = fp4_text("it failed its first-use trial: %s", cause);
    if (cause && tell)
        tell("warning: kernel %s will not be used on device %d (%s), since %s", kernel->name,
             device->index, device->name, fresh->failure);
    free(cause);
    return verdicts = fresh;
}

const char *fp4_trial_failure(const fp4_device *device, const fp4_kernel *kernel)
{
    if (!kernel->needs_trial) return NULL;
    pthread_mutex_lock(&lock);
    const verdict *found = verdicts;
    while (found && (found->kernel != kernel || found->device != device->index))
        found = found->next;
    if (!found) found = add_verdict(device, kernel);
    pthread_mutex_unlock(&lock);
    return found->failure;
}
