/* The cpu back end in the guise of a GPU one, so that binding, staging and device faults are tested
 * without a GPU. A test copies it to libfp4run-cuda.so, beside a copy of the program.
 *
 *   FAKE_CPU_MODULE   the path of libfp4run-cpu.so
 *   FAKE_GPUS         how many devices a node has; CUDA_VISIBLE_DEVICES picks among them
 *   FAKE_MEMORY       the bytes that they can allocate, which is less than they claim
 *   FAKE_FAULT        "D N": device D fails from its N-th finish() on
 *   FAKE_WRONG        if set, every product is left unwritten
 *   FAKE_CLOCK        if set, a product takes 100 us by the device's clock
 *   FAKE_TURNS        if set, work takes 1 us for each launch in its sample
 *   FAKE_TILINGS      "A B C": the kernel has 3 tilings, and by that clock they take so long
 *   FAKE_PICKY        by that clock, the second kernel takes so many us less
 *   FAKE_LOG          a file that gets "DEVICE ROWS SECONDS" for each product
 *
 * These name a device:
 *   FAKE_SLOW         takes 150 us, and is hot and throttled
 *   FAKE_CORRUPT      flips the last bit of every product's first output
 *   FAKE_FLAKY        does so once a sustained run has begun
 *   FAKE_STUCK        never starts
 *   FAKE_HANG         never ends a product
 *   FAKE_FREEZE       stops its process at its first product
 *
 * And these a product, by the rows of its input:
 *   FAKE_KILLER       kills the process
 *   FAKE_GATE         takes for as long as a file named `gate` exists */
#include <dlfcn.h>
#include <malloc.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "kernels/backend.h"

static const fp4_backend *cpu;
static long own, finishes_left = -1;
static atomic_long allocated;
static bool sustained;
static double product_us = 100;

static long setting(const char *name, long otherwise)
{
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 10) : otherwise;
}

static bool is(const char *name)
{
    return setting(name, -1) == own;
}

/* The node's own number for the `index`-th device that is visible, or -1. */
static long physical(int index)
{
    char *mask = getenv("CUDA_VISIBLE_DEVICES");
    long number = index;
    for (int i = 0; mask && i <= index; i++, mask += *mask == ',')
        number = *mask ? strtol(mask, &mask, 10) : -1;
    return number < setting("FAKE_GPUS", 1) ? number : -1;
}

static int count_devices(fp4_error *why)
{
    int count = 0;
    while (count < 64 && physical(count) >= 0) count++;
    fp4_error_set(why, "it has no device");
    return count;
}

static void identify(int index, char uuid[48])
{
    const char *node = getenv("SLURMD_NODENAME");
    snprintf(uuid, 48, "GPU-%.16s%ld", node ? node : "", physical(index));
}

static fp4_status open_device(int index, int threads, fp4_device *device, fp4_error *err)
{
    char *fault = getenv("FAKE_FAULT");
    own = physical(index);
    if (fault && strtol(fault, &fault, 10) == own) finishes_left = strtol(fault, NULL, 10);
    while (is("FAKE_STUCK")) pause();
    const fp4_status status = cpu->open(index, threads, device, err);
    identify(index, device->uuid);
    snprintf(device->pci, sizeof device->pci, "ffff:%02x:00.0", (uint8_t)own);
    device->capability = 1;
    device->cache_bytes = 1 << 16;
    return status;
}

static fp4_reading sense(const fp4_device *device)
{
    return is("FAKE_SLOW") ? (fp4_reading){1200, 450, 91, FP4_THROTTLE_HEAT | FP4_THROTTLE_POWER}
                           : (fp4_reading){1800, 650, 62, 0};
}

static void release(const fp4_device *device, void *memory)
{
    allocated -= (long)malloc_usable_size(memory);
    cpu->release(device, memory);
}

static void *alloc(const fp4_device *device, size_t bytes)
{
    void *memory = cpu->alloc(device, bytes);
    allocated += (long)malloc_usable_size(memory);
    if (allocated <= setting("FAKE_MEMORY", INT64_MAX)) return memory;
    release(device, memory);
    return NULL;
}

static fp4_status finish(fp4_queue *queue, fp4_error *err)
{
    if (finishes_left > 0) finishes_left--;
    return finishes_left
               ? FP4_OK
               : fp4_fail(err, FP4_ERR_DEVICE, "%s fell off the bus", queue->device->uuid);
}

static fp4_status time_work(fp4_queue *queue, const fp4_timed *work, double *samples_us,
                            fp4_error *err)
{
    sustained |= work->sustained;
    const fp4_status status = cpu->time(queue, work, samples_us, err);
    for (int i = 0; getenv("FAKE_CLOCK") && i < work->repeats; i++)
        samples_us[i] = is("FAKE_SLOW") ? 150 : product_us;
    for (int i = 0; getenv("FAKE_TURNS") && i < work->repeats; i++) samples_us[i] = work->turns;
    return status;
}

static void log_product(long rows)
{
    const char *path = getenv("FAKE_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    struct timespec now;
    if (!log) return;
    clock_gettime(CLOCK_MONOTONIC, &now);
    fprintf(log, "%ld %ld %ld.%09ld\n", own, rows, now.tv_sec, now.tv_nsec);
    fclose(log);
}

static void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
{
    cpu->kernels[0]->plan(queue, problem, out);
    if (!getenv("FAKE_TILINGS")) return;
    out->variants = 3;
    snprintf(out->tiling, sizeof out->tiling, "tiling %d", out->variant);
}

static void multiply(const fp4_call *call)
{
    char *times = getenv("FAKE_TILINGS");
    product_us = 100;
    for (int i = 0; times && i <= call->plan.variant; i++) product_us = strtod(times, &times);
    if (product_us < 0) return; /* as a tiling that is wrong */
    const long rows = call->problem->inputs.rows;
    log_product(rows);
    if (rows == setting("FAKE_KILLER", -1)) raise(SIGKILL);
    while (rows == setting("FAKE_GATE", -1) && access("gate", F_OK) == 0) usleep(10000);
    while (is("FAKE_HANG")) pause();
    if (is("FAKE_FREEZE")) raise(SIGSTOP);
    if (!getenv("FAKE_WRONG")) cpu->kernels[0]->multiply(call);
    if (is("FAKE_CORRUPT") || (is("FAKE_FLAKY") && sustained)) *(uint8_t *)call->output ^= 1;
}

static void multiply_if_picky(const fp4_call *call)
{
    cpu->kernels[0]->multiply(call);
    product_us = 100 - (double)setting("FAKE_PICKY", 0);
}

static const char *refuses_wide_values(const fp4_device *device, const fp4_problem *problem)
{
    if (problem && problem->weights.format != FP4_MXFP4) return "it is for the other format";
    return problem && problem->extreme_inputs ? "the input is extreme" : NULL;
}

const fp4_backend *fp4_backend_table(void)
{
    static fp4_backend table;
    static fp4_kernel kernel, picky;
    static const fp4_kernel *const kernels[] = {&kernel, &picky, NULL};
    const fp4_backend *(*cpu_table)(void) = NULL;
    *(void **)&cpu_table = dlsym(dlopen(getenv("FAKE_CPU_MODULE"), RTLD_NOW), "fp4_backend_table");
    cpu = cpu_table();
    kernel = picky = *cpu->kernels[0];
    kernel.plan = plan;
    kernel.multiply = multiply;
    picky.multiply = multiply_if_picky;
    picky.name = "picky";
    picky.refuses = refuses_wide_values;
    table = *cpu;
    table.name = "cuda";
    table.kernels = kernels;
    table.baselines = &kernels[2]; /* none, which spares the roofline its large product */
    table.count = count_devices;
    table.identify = identify;
    table.open = open_device;
    table.sense = sense;
    table.alloc = alloc;
    table.release = release;
    table.finish = finish;
    table.time = time_work;
    table.fit = NULL;
    return &table;
}
