#include "runner/measure/roofline.h"

#include "kernels/check/case.h"
#include "kernels/device.h"
#include "runner/measure/baseline.h"

enum { CACHES_TO_COPY = 8, MOST_COPY_BYTES = 512 << 20, WARMUP = 2, REPEATS = 5 };

typedef struct {
    fp4_queue *queue;
    void *to, *from;
    int64_t bytes;
} transfer;

static void copy(void *context, int turn)
{
    const transfer *work = context;
    work->queue->device->backend->copy(work->queue, work->to, work->from, (size_t)work->bytes);
}

static fp4_status measure_copy(fp4_queue *queue, double *gbps, fp4_error *err)
{
    const fp4_device *device = queue->device;
    fp4_pool pool = {.device = device};
    const int64_t bytes = fp4_min(CACHES_TO_COPY * device->cache_bytes, MOST_COPY_BYTES);
    transfer work = {queue, fp4_pool_take(&pool, bytes), fp4_pool_take(&pool, bytes), bytes};
    const fp4_timed timed = {copy, &work, .turns = 1, .warmup = WARMUP, .repeats = REPEATS};
    double samples[REPEATS];
    fp4_status status = fp4_pool_check(&pool, err);
    if (!status) device->backend->fill(queue, work.from, 0x5A, (size_t)bytes);
    if (!status) status = device->backend->time(queue, &timed, samples, err);
    if (!status) *gbps = 2e-3 * (double)bytes / fp4_summarize(samples, REPEATS).median;
    fp4_pool_release(&pool);
    return status;
}

static fp4_status measure_gemm(fp4_queue *queue, double *tflops, fp4_error *err)
{
    const fp4_device *device = queue->device;
    const fp4_shape shape = fp4_device_is_host(device)
                                ? (fp4_shape){256L * device->processors, 1024, 1024}
                                : (fp4_shape){4096, 4096, 8192};
    const fp4_timing timing = {.warmup = WARMUP, .repeats = REPEATS};
    fp4_case_data data;
    double samples[REPEATS];
    fp4_baseline baseline = {.samples_us = samples};
    fp4_status status =
        fp4_case_open(&data, device, &(fp4_case){.group_count = 1, .shapes = &shape}, err);
    if (!status)
        status = fp4_time_baseline(queue, data.spec, &data.weights.operand,
                                   data.inputs.operand.data, &timing, &baseline, err);
    if (!status)
        *tflops =
            2e-6 * (double)(shape.m * shape.n * shape.k) / fp4_summarize(samples, REPEATS).median;
    fp4_case_close(&data);
    return status;
}

fp4_status fp4_roofline_measure(const fp4_device *device, fp4_roofline *roofline, fp4_error *err)
{
    *roofline = (fp4_roofline){NAN, NAN};
    fp4_queue queue = fp4_device_queue(device);
    fp4_status status = measure_copy(&queue, &roofline->gbps, err);
    if (!status && *device->backend->baselines)
        status = measure_gemm(&queue, &roofline->tflops, err);
    return status == FP4_ERR_DEVICE ? status : FP4_OK; /* a ceiling may be absent */
}
