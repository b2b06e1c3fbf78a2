/* A context, and how every public call begins and ends. */
#ifndef FP4_LAYERS_CONTEXT_H
#define FP4_LAYERS_CONTEXT_H

#include "kernels/device.h"
#include "layers/fp4run.h"

/* The runner makes its own, round a device that it has opened. */
struct fp4_context {
    const fp4_device *device;
    /* The caller keeps the weights' bf16 as long as them, and looks at their conversion. */
    bool observed;
    fp4_device own;
};

/* A public call. While it lasts, the context's device is the thread's current one. */
typedef struct {
    fp4_queue queue;
    int previous_device;
} fp4_entry;

static inline void fp4_enter(fp4_entry *entry, const fp4_context *context, fp4_stream stream)
{
    const fp4_device *device = context->device;
    entry->queue.device = device;
    entry->queue.stream = stream;
    entry->queue.launches = 0;
    entry->queue.failure.text[0] = 0;
    entry->previous_device = device->backend->select(device->index);
}

static inline fp4_status fp4_leave(const fp4_entry *entry, fp4_status status)
{
    const fp4_device *device = entry->queue.device;
    if (entry->previous_device != device->index) device->backend->select(entry->previous_device);
    return status;
}

/* Whether all could be queued. It does not wait. */
static inline fp4_status fp4_queueing_status(const fp4_queue *queue, fp4_error *err)
{
    return queue->failure.text[0] ? fp4_fail(err, FP4_ERR_DEVICE, "%s", queue->failure.text)
                                  : FP4_OK;
}

/* Checks a public struct that begins with its size. `type` is its name. */
fp4_status fp4_check_struct(const void *given, size_t size, const char *type, fp4_error *err);

#define FP4_CHECK_STRUCT(type, given, err) fp4_check_struct(given, sizeof(type), #type, err)

#define fp4_refuse(err, ...) fp4_fail(err, FP4_ERR_INPUT, __VA_ARGS__)

#endif
