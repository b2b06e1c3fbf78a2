/* Finds back ends, and the kernel for a problem. */
#ifndef FP4_KERNELS_DEVICE_H
#define FP4_KERNELS_DEVICE_H

#include "kernels/backend.h"

/* Where a module or a program that comes with fp4run is, for free(). */
char *fp4_companion_path(const char *name);

/* Loads the module of that name. It stays loaded. */
fp4_status fp4_backend_load(const char *name, const fp4_backend **backend, fp4_error *err);

/* Opens device `index`; the CPU back end computes on `threads` threads. */
fp4_status fp4_device_open(const fp4_backend *backend, int index, int threads, fp4_device *device,
                           fp4_error *err);

/* Also takes a device that is zeroed or failed to open. */
void fp4_device_close(fp4_device *device);

/* Whether the device is the CPU, whose memory any host code can use. */
static inline bool fp4_device_is_host(const fp4_device *device)
{
    return device->capability == 0;
}

/* Whether `wanted` names this kernel or its family, as "sm90" does. NULL names every kernel. */
bool fp4_kernel_is_named(const fp4_kernel *kernel, const char *wanted);

/* The first kernel that `wanted` names and that takes the problem, which may be NULL. With a
 * problem, it must also pass its trial (kernels/check/trial.h). */
fp4_status fp4_kernel_choose(const fp4_device *device, const fp4_problem *problem,
                             const char *wanted, const fp4_kernel **kernel, fp4_error *err);

/* The names of the kernels that run on the device, with ", " between them. */
void fp4_kernel_names(const fp4_device *device, char *text, size_t size);

#endif
