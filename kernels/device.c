#include "kernels/device.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/check/trial.h"
#include "kernels/pool.h"

int fp4_usable_threads(void)
{
    cpu_set_t own;
    return sched_getaffinity(0, sizeof own, &own) == 0 ? CPU_COUNT(&own) : 1;
}

fp4_status fp4_device_open(const fp4_backend *backend, int index, int threads, fp4_device *device,
                           fp4_error *err)
{
    *device = (fp4_device){.backend = backend,
                           .index = index,
                           .allocator = fp4_allocator_create(),
                           .trials = fp4_trials_create()};
    backend->select(index);
    const fp4_status status = device->allocator && device->trials
                                  ? backend->open(index, threads, device, err)
                                  : fp4_fail(err, FP4_ERR_MEMORY, FP4_NO_HOST_MEMORY);
    if (status) fp4_device_close(device);
    return status;
}

void fp4_device_close(fp4_device *device)
{
    if (!device->backend) return;
    fp4_allocator_destroy(device);
    fp4_trials_destroy(device->trials);
    free(device->choices);
    device->backend->close(device);
    device->backend = NULL;
}

bool fp4_kernel_is_named(const fp4_kernel *kernel, const char *wanted)
{
    if (!wanted) return true;
    const size_t length = strlen(wanted);
    return strncmp(kernel->name, wanted, length) == 0 &&
           (kernel->name[length] == 0 || kernel->name[length] == '_');
}

const char *fp4_kernel_refusal(const fp4_kernel *kernel, const fp4_device *device,
                               const fp4_problem *problem)
{
    const char *why = kernel->refuses(device, NULL);
    if (why || !problem) return why;
    if (kernel->takes_mixed != fp4_is_mixed(problem))
        return kernel->takes_mixed ? "it is for operands in two formats"
                                   : "it needs both operands in one FP4 format";
    if (kernel->needs_fixed_sizes && !problem->sizes_fixed)
        return "it needs every group's rows to be known on the host";
    return kernel->refuses(device, problem);
}

/* The table's kernels, and then the one for mixed operands. */
static const fp4_kernel *next_kernel(const fp4_backend *backend, int index)
{
    if (index > 0 && !backend->kernels[index - 1]) return NULL;
    return backend->kernels[index] ? backend->kernels[index] : backend->mixed;
}

fp4_status fp4_kernel_choose(const fp4_device *device, const char *wanted, fp4_kernel_test *test,
                             const void *context, const fp4_kernel **kernel, fp4_error *err)
{
    const char *why = NULL;
    for (int i = 0; (*kernel = next_kernel(device->backend, i)); i++) {
        if (!fp4_kernel_is_named(*kernel, wanted)) continue;
        const char *own = test ? test(*kernel, device, context) : (*kernel)->refuses(device, NULL);
        if (!own && test) own = fp4_trial_failure(device, *kernel);
        if (!own) return FP4_OK;
        /* A family's kernels for mixed operands come last, and have the least telling reason. */
        if (!why || !(*kernel)->takes_mixed) why = own;
    }
    char names[256];
    fp4_kernel_names(device, names, sizeof names);
    return fp4_fail(err, FP4_ERR_INPUT, "kernel %s: %s; this device has %s",
                    wanted ? wanted : "choice", why ? why : "there is none of that name", names);
}

void fp4_kernel_names(const fp4_device *device, char *text, size_t size)
{
    text[0] = 0;
    for (const fp4_kernel *const *kernel = device->backend->kernels; *kernel; kernel++) {
        if ((*kernel)->refuses(device, NULL)) continue;
        const size_t used = strlen(text);
        snprintf(text + used, size - used, "%s%s", used ? ", " : "", (*kernel)->name);
    }
}
