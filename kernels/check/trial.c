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

#include "kernels/modules.h"

enum {
    USUAL_SECONDS = 120, /* starting a driver on a busy node can take half a minute */
    SECONDS_TO_DIE = 5,
    LOOK_MS = 10,
};

typedef struct verdict {
    const fp4_kernel *kernel;
    fp4_error failure; /* empty if it has passed */
    struct verdict *next;
} verdict;

struct fp4_trials {
    pthread_mutex_t lock;
    verdict *verdicts;
    void (*warn)(const char *format, ...);
};

struct fp4_trials *fp4_trials_create(void)
{
    struct fp4_trials *trials = calloc(1, sizeof *trials);
    if (trials) pthread_mutex_init(&trials->lock, NULL);
    return trials;
}

void fp4_trials_destroy(struct fp4_trials *trials)
{
    if (!trials) return;
    for (verdict *next = trials->verdicts, *own; (own = next); free(own)) next = own->next;
    pthread_mutex_destroy(&trials->lock);
    free(trials);
}

void fp4_on_trial_failure(const fp4_device *device, void (*warn)(const char *format, ...))
{
    device->trials->warn = warn;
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

#define FAIL(...) fp4_fail(err, FP4_ERR_DEVICE, __VA_ARGS__)

/* The child says one line at most, which the pipe holds until it has ended. */
static fp4_status await_verdict(pid_t child, int from_child, double seconds, fp4_error *err)
{
    int status = 0;
    const pid_t ended = wait_at_most(child, seconds, &status);
    if (ended < 0) return FAIL("the trial's end was not seen: %s", strerror(errno));
    if (ended == 0) {
        kill(child, SIGKILL);
        wait_at_most(child, SECONDS_TO_DIE, &status); /* one that is stuck in a driver may not */
        return FAIL("it did not finish within %g s (FP4RUN_TRIAL_SECONDS)", seconds);
    }
    if (WIFSIGNALED(status)) return FAIL("it crashed: %s", strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) == 0) return FP4_OK;
    fp4_error said = {0};
    if (read(from_child, said.text, sizeof said.text - 1) <= 0)
        return FAIL("the trial ended with status %d", WEXITSTATUS(status));
    return FAIL("%.*s", (int)strcspn(said.text, "\n"), said.text);
}

static fp4_status run_trial(const fp4_device *device, const fp4_kernel *kernel, double seconds,
                            fp4_error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return FAIL("the trial could not start: %s", strerror(errno));
    fp4_module_path program = fp4_companion_path("fp4run-trial");
    char index[16];
    snprintf(index, sizeof index, "%d", device->index);
    char *const arguments[] = {program.text, (char *)device->backend->name, index,
                               (char *)kernel->name, NULL};
    pid_t child = 0;
    const int error = spawn(arguments, ends[1], &child);
    close(ends[1]);
    const fp4_status status = error ? FAIL("%s could not start: %s", program.text, strerror(error))
                                    : await_verdict(child, ends[0], seconds, err);
    close(ends[0]);
    return status;
}

static fp4_status try_kernel(const fp4_device *device, const fp4_kernel *kernel, fp4_error *err)
{
    const char *asked = getenv("FP4RUN_TRIAL_SECONDS");
    if (!asked || !asked[0]) return run_trial(device, kernel, USUAL_SECONDS, err);
    char *end;
    const double seconds = strtod(asked, &end);
    if (*end || !(seconds >= 0))
        return FAIL("FP4RUN_TRIAL_SECONDS is \"%s\"; set it to a number, 0 or more", asked);
    return seconds == 0 ? FP4_OK : run_trial(device, kernel, seconds, err);
}

static const verdict *add_verdict(const fp4_device *device, const fp4_kernel *kernel)
{
    struct fp4_trials *trials = device->trials;
    verdict *fresh = malloc(sizeof *fresh);
    if (!fresh) return NULL;
    *fresh = (verdict){kernel, .next = trials->verdicts};
    if (try_kernel(device, kernel, &fresh->failure)) {
        fp4_error_prefix(&fresh->failure, "it failed its first-use trial");
        if (trials->warn)
            trials->warn("warning: kernel %s will not be used on device %d (%s), since %s",
                         kernel->name, device->index, device->name, fresh->failure.text);
    }
    return trials->verdicts = fresh;
}

const char *fp4_trial_failure(const fp4_device *device, const fp4_kernel *kernel)
{
    if (!kernel->needs_trial) return NULL;
    pthread_mutex_lock(&device->trials->lock);
    const verdict *found = device->trials->verdicts;
    while (found && found->kernel != kernel) found = found->next;
    if (!found) found = add_verdict(device, kernel);
    pthread_mutex_unlock(&device->trials->lock);
    if (!found) return "the host has no memory for its first-use trial";
    return found->failure.text[0] ? found->failure.text : NULL;
}
