/* The cpu back end. Its device memory is host memory, and its work is done as it is queued. */
#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "kernels/cpu/cpu.h"

enum {
    MOST_THREADS = 64, /* common OpenBLAS builds have buffers for no more callers than this */
    HUGE_PAGE = 2 << 20,
    USUAL_CACHE_BYTES = 32 << 20,
};

static int count_devices(fp4_error *why)
{
    return 1;
}

static void read_model_name(char *name, size_t size)
{
    snprintf(name, size, "CPU");
    FILE *info = fopen("/proc/cpuinfo", "r");
    if (!info) return;
    for (char line[256], model[96]; fgets(line, sizeof line, info);) {
        if (sscanf(line, "model name : %95[^\n]", model) != 1) continue;
        snprintf(name, size, "%s", model);
        break;
    }
    fclose(info);
}

static fp4_status open_device(int index, int threads, fp4_device *device, fp4_error *err)
{
    const long cache_bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
    openblas_set_num_threads(1);
    read_model_name(device->name, sizeof device->name);
    snprintf(device->driver, sizeof device->driver, "%s", openblas_get_config());
    device->processors = (int)fp4_min(threads, MOST_THREADS);
    device->memory_bytes = fp4_cpu_memory();
    device->cache_bytes = cache_bytes > 0 ? cache_bytes : USUAL_CACHE_BYTES;
    return FP4_OK;
}

static void close_device(fp4_device *device) {}

static int64_t free_bytes(const fp4_device *device)
{
    return device->memory_bytes;
}

static void *alloc(const fp4_device *device, size_t bytes)
{
    void *memory = NULL;
    if (posix_memalign(&memory, bytes >= HUGE_PAGE ? HUGE_PAGE : 64, bytes) != 0) return NULL;
    /* Faulting in small pages costs as much as quantizing them. */
    if (bytes >= HUGE_PAGE) madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

static void release(const fp4_device *device, void *memory)
{
    free(memory);
}

static fp4_status transfer(const fp4_device *device, void *to, const void *from, size_t bytes,
                           fp4_error *err)
{
    if (bytes > 0) memcpy(to, from, bytes);
    return FP4_OK;
}

static fp4_status finish_upload(const fp4_device *device, fp4_error *err)
{
    return FP4_OK;
}

static int select_device(int index)
{
    return 0;
}

static void begin_range(const char *name) {}

static void end_range(void) {}

static void fill(fp4_queue *queue, void *memory, int byte, size_t bytes)
{
    if (bytes > 0) memset(memory, byte, bytes);
}

static void copy(fp4_queue *queue, void *to, const void *from, size_t bytes)
{
#pragma omp parallel for num_threads(queue->device->processors) if (bytes > HUGE_PAGE)
    for (size_t done = 0; done < bytes; done += HUGE_PAGE)
        memcpy((char *)to + done, (const char *)from + done,
               fp4_min(HUGE_PAGE, (int64_t)(bytes - done)));
}

static void map(fp4_queue *queue, const fp4_map *what)
{
    queue->launches++;
#pragma omp parallel for collapse(2) num_threads(fp4_cpu_threads(queue, what->rows * what->columns))
    for (int64_t row = 0; row < what->rows; row++)
        for (int64_t column = 0; column < what->columns; column++) fp4_map_at(what, row, column);
}

static void route_and_scan(fp4_queue *queue, const fp4_router *router, const fp4_operand *operand,
                           int hadamard)
{
    queue->launches++;
    if (router) fp4_cpu_route(router);
    if (operand) fp4_cpu_scan(queue, operand, hadamard);
}

static fp4_status finish(fp4_queue *queue, fp4_error *err)
{
    return FP4_OK;
}

static fp4_status time_work(fp4_queue *queue, const fp4_timed *work, double *samples_us,
                            fp4_error *err)
{
    for (int sample = -work->warmup, next = 0; sample < work->repeats; sample++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (int turn = 0; turn < work->turns; turn++) work->run(work->context, next++);
        clock_gettime(CLOCK_MONOTONIC, &end);
        const int64_t ns = (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
        if (sample >= 0) samples_us[sample] = (double)ns / 1e3 / work->turns;
        fp4_cpu_note_progress(queue);
    }
    return FP4_OK;
}

static const fp4_backend table = {
    .abi = FP4_BACKEND_ABI,
    .name = "cpu",
    .kernels = (const fp4_kernel *const[]){&fp4_cpu_kernel, NULL},
    .baselines = (const fp4_kernel *const[]){&fp4_cpu_baseline, NULL},
    .mixed = &fp4_cpu_mixed,
    .count = count_devices,
    .select = select_device,
    .open = open_device,
    .close = close_device,
    .free_bytes = free_bytes,
    .alloc = alloc,
    .release = release,
    .alloc_staging = alloc,
    .release_staging = release,
    .upload = transfer,
    .download = transfer,
    .start_upload = transfer,
    .finish_upload = finish_upload,
    .fill = fill,
    .copy = copy,
    .route_and_scan = route_and_scan,
    .reduce_scan = fp4_cpu_reduce_scan,
    .convert = fp4_cpu_convert,
    .combine = fp4_cpu_combine,
    .address = fp4_cpu_address,
    .pack_records = fp4_cpu_pack_records,
    .unpack_records = fp4_cpu_unpack_records,
    .measure = fp4_cpu_measure,
    .compare = fp4_cpu_compare,
    .map = map,
    .finish = finish,
    .begin_range = begin_range,
    .end_range = end_range,
    .time = time_work,
    .fit = fp4_cpu_fit,
};

const fp4_backend *fp4_backend_table(void)
{
    return &table;
}
