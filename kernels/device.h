/* Opens devices, and finds the kernel for a problem. */
#ifndef FP4_KERNELS_DEVICE_H
#define FP4_KERNELS_DEVICE_H

#include "kernels/modules.h"

/* As many as the calling thread has CPUs. */
int fp4_usable_threads(void);

/* Opens device `index`, and makes it the thread's current one. The CPU back end computes on
 * `threads` threads. */
fp4_status fp4_device_open(const fp4_backend *backend, int index, int threads, fp4_device *device,
                           fp4_error *err);

/* Also takes a device that is zeroed or failed to open. */
void fp4_device_close(fp4_device *device);

/* A queue on the device's own stream. */
static inline fp4_queue fp4_device_queue(const fp4_device *device)
{
    const fp4_queue queue = {device, device->stream};
    return queue;
}

/* Whether the device is the CPU, whose memory any host code can use. */
static inline bool fp4_device_is_host(const fp4_device *device)
{
    return device->capability == 0;
}

/* Whether `wanted` names this kernel or its family, as "sm90" does. NULL names every kernel. */
bool fp4_kernel_is_named(const fp4_kernel *kernel, const char *wanted);

/* NULL if the kernel fits the device, and the problem too if one is given; otherwise why not. */
const char *fp4_kernel_refusal(const fp4_kernel *kernel, const fp4_device *device,
                               const fp4_problem *problem);

/* The caller's own verdict on a kernel, in the same form. */
typedef const char *fp4_kernel_test(const fp4_kernel *kernel, const fp4_device *device,
                                    const void *context);

/* The first kernel that `wanted` names, that passes the test, and then its first-use trial
 * (kernels/check/trial.h). Without a test, the first that `wanted` names and the device has. */
fp4_status fp4_kernel_choose(const fp4_device *device, const char *wanted, fp4_kernel_test *test,
                             const void *context, const fp4_kernel **kernel, fp4_error *err);

/* The names of the kernels that run on the device, with ", " between them. */
void fp4_kernel_names(const fp4_device *device, char *text, size_t size);

#endif
