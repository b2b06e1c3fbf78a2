/* The cpu back end with kernels that need a trial in front of its own: one is wrong, one crashes,
 * and one is right. A test copies it to libfp4run-cuda.so.
 *
 *   UNTRIED_ENDLESS   if set, a kernel that never finishes comes before those
 *   UNTRIED_LOG       a file to which each trial adds its process id */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/device.h"
#include "quant/alloc.h"

static const fp4_backend *cpu;

/* Only the last output is wrong. */
static void multiply_wrongly(const fp4_call *call)
{
    cpu->kernels[0]->multiply(call);
    fp4_store(call->output, fp4_output_count(call->problem) - 1, call->problem->output_type, 99);
}

static void crash(const fp4_call *call)
{
    raise(SIGABRT);
}

static void never_finish(const fp4_call *call)
{
    for (;;) pause();
}

static void log_trial(void)
{
    const char *path = getenv("UNTRIED_LOG");
    if (!path || strcmp(program_invocation_short_name, "fp4run-trial") != 0) return;
    FILE *log = fopen(path, "a");
    if (!log) abort();
    fprintf(log, "%d\n", (int)getpid());
    fclose(log);
}

const fp4_backend *fp4_backend_table(void)
{
    static const char *const names[] = {"endless", "wrong", "crashing", "right"};
    static fp4_kernel rows[FP4_COUNT(names)];
    static const fp4_kernel *kernels[FP4_COUNT(names) + 2];
    static fp4_backend table;
    fp4_error err;
    if (cpu) return &table;
    if (fp4_backend_load("cpu", &cpu, &err)) abort();
    for (int i = 0; i < FP4_COUNT(names); i++) {
        rows[i] = *cpu->kernels[0];
        rows[i].name = names[i];
        rows[i].needs_trial = true;
        kernels[i] = &rows[i];
    }
    rows[0].multiply = never_finish;
    rows[1].multiply = multiply_wrongly;
    rows[2].multiply = crash;
    kernels[FP4_COUNT(names)] = cpu->kernels[0];
    table = *cpu;
    table.name = "cuda";
    table.kernels = getenv("UNTRIED_ENDLESS") ? kernels : kernels + 1;
    log_trial();
    return &table;
}
