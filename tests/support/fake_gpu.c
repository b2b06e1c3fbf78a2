/* The cpu back end in the guise of a GPU one, so that binding, staging and device faults are tested
 * without a GPU. A test copies it to libfp4run-cuda.so, beside a copy of the program.
 *
 *   FAKE_CPU_MODULE   the path of libfp4run-cpu.so
 *   FAKE_GPUS         how many devices there are
 *   FAKE_FAULT        "D N": device D fails from its N-th finish() on
 *   FAKE_WRONG        if set, every product is left unwritten */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/backend.h"

static const fp4_backend *cpu;
static long finishes_left = -1;

static int count_devices(fp4_error *why)
{
    const char *count = getenv("FAKE_GPUS");
    fp4_error_set(why, "it has no device");
    return count ? (int)strtol(count, NULL, 10) : 1;
}

static fp4_status open_device(int index, int threads, fp4_device *device, fp4_error *err)
{
    char *fault = getenv("FAKE_FAULT");
    if (fault && strtol(fault, &fault, 10) == index) finishes_left = strtol(fault, NULL, 10);
    const fp4_status status = cpu->open(index, threads, device, err);
    snprintf(device->uuid, sizeof device->uuid, "GPU-%d", index);
    device->capability = 1;
    device->cache_bytes = 1 << 16;
    return status;
}

static fp4_status finish(const fp4_device *device, fp4_error *err)
{
    if (finishes_left > 0) finishes_left--;
    return finishes_left ? FP4_OK
                         : fp4_fail(err, FP4_ERR_DEVICE, "%s fell off the bus", device->uuid);
}

static void do_nothing(const fp4_call *call) {}

const fp4_backend *fp4_backend_table(void)
{
    static fp4_backend table;
    static fp4_kernel kernel;
    static const fp4_kernel *const kernels[] = {&kernel, NULL};
    const fp4_backend *(*cpu_table)(void) = NULL;
    *(void **)&cpu_table = dlsym(dlopen(getenv("FAKE_CPU_MODULE"), RTLD_NOW), "fp4_backend_table");
    cpu = cpu_table();
    kernel = *cpu->kernels[0];
    if (getenv("FAKE_WRONG")) kernel.multiply = do_nothing;
    table = *cpu;
    table.name = "cuda";
    table.kernels = kernels;
    table.count = count_devices;
    table.open = open_device;
    table.finish = finish;
    return &table;
}
