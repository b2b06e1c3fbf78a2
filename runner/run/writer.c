#include "runner/run/writer.h"

#define XXH_STATIC_LINKING_ONLY /* so that a hash's state can live on the stack */
#include <xxhash.h>

#include "runner/plan/plan.h"
#include "runner/ranks/signals.h"

enum {
    PAGE = 64 << 10, /* the largest that GPU nodes have */
    CHUNK = 4 << 20,
    FULL_MESSAGE_BYTES = 4 << 20,
};

typedef struct {
    XXH3_state_t output, quantized;
    int64_t overflows;
} digest;

static fp4_result_message *current_message(fp4_writer *writer)
{
    if (writer->message) return writer->message;
    writer->message = fp4_calloc(1, sizeof(fp4_result_message));
    writer->message->size = offsetof(fp4_result_message, fragments);
    writer->message->item = -1;
    return writer->message;
}

static void send_message(fp4_writer *writer)
{
    fp4_fifo_put(writer->messages, writer->message);
    writer->message = NULL;
}

static void add_fragment(fp4_writer *writer, const char *from, int64_t bytes, int64_t offset)
{
    if (bytes <= 0) return;
    const fp4_fragment fragment = {offset, bytes};
    const int64_t used = current_message(writer)->size,
                  size = used + (int64_t)sizeof fragment + bytes;
    writer->message = fp4_resize(writer->message, size);
    memcpy(mempcpy((char *)writer->message + used, &fragment, sizeof fragment), from, bytes);
    writer->message->size = size;
    if (size >= FULL_MESSAGE_BYTES) send_message(writer);
}

/* Writes bytes of the dataset that lies from `start` to `end`, or leaves them to rank 0. */
static fp4_status write_pages(fp4_writer *writer, const char *from, int64_t bytes, int64_t offset,
                              int64_t start, int64_t end, fp4_error *err)
{
    const int64_t page = writer->rank_ctx->world.rank == 0 ? 1 : PAGE, stop = offset + bytes;
    const int64_t low = fp4_min(fp4_max(fp4_round_up(start, page), offset), stop);
    const int64_t high = fp4_max(fp4_min(end / page * page, stop), low);
    add_fragment(writer, from, low - offset, offset);
    add_fragment(writer, from + (high - offset), stop - high, high);
    writer->unsynced |= high > low && page > 1; /* rank 0 syncs before it writes any row */
    const fp4_result_file *file = writer->file;
    const fp4_status status =
        fp4_write_at(file->fd, file->path, from + (low - offset), high - low, low, err);
    fp4_start_writeback(file->fd, high - low, low);
    return status;
}

static void add_to_digest(digest *sums, const fp4_payload *payload, fp4_type type, const void *from,
                          int64_t bytes)
{
    if (payload->kind == FP4_DATASET_OUTPUT) {
        XXH3_64bits_update(&sums->output, from, bytes);
        sums->overflows += fp4_count_overflows(from, bytes / fp4_type_size(type), type);
    } else if (payload->kind <= FP4_DATASET_AMAX) {
        XXH3_64bits_update(&sums->quantized, from, bytes);
    }
}

/* A negative `offset` only adds the payload to the digest. */
static fp4_status write_payload(fp4_writer *writer, const fp4_payload *payload, int64_t offset,
                                fp4_type type, digest *sums, fp4_error *err)
{
    const fp4_device *device = &writer->rank_ctx->device;
    fp4_status status = FP4_OK;
    for (int64_t done = 0; !status && done < payload->bytes; done += CHUNK) {
        const int64_t bytes = fp4_min(CHUNK, payload->bytes - done);
        const char *from = (const char *)payload->from + done;
        if (payload->on_device && !fp4_device_is_host(device)) {
            status = device->backend->download(device, writer->staging, from, bytes, err);
            from = writer->staging;
        }
        fp4_note_activity();
        if (!status) add_to_digest(sums, payload, type, from, bytes);
        if (!status && offset >= 0)
            status = write_pages(writer, from, bytes, offset + done, offset,
                                 offset + payload->bytes, err);
    }
    return status;
}

static fp4_status write_payloads(fp4_writer *writer, const fp4_outcome *outcome, digest *sums,
                                 fp4_error *err)
{
    const fp4_device *device = &writer->rank_ctx->device;
    const fp4_result_file *file = writer->file;
    const int64_t *offsets = file->offsets + file->first_dataset[outcome->item - file->plan->items];
    const fp4_type type = outcome->item->layer->settings->output_type;
    if (!writer->staging) writer->staging = device->backend->alloc_staging(device, CHUNK);
    if (!writer->staging)
        return fp4_fail(err, FP4_ERR_MEMORY,
                        "out of memory for writing; use fewer ranks on a host");

    fp4_status status = FP4_OK;
    if (!(fp4_item_saves(outcome->item) & FP4_SAVE_OUTPUT)) {
        const fp4_payload unsaved = {FP4_DATASET_OUTPUT, outcome->output, outcome->on_device,
                                     fp4_layer_output_count(outcome->item->layer) *
                                         fp4_type_size(type)};
        status = write_payload(writer, &unsaved, -1, type, sums, err);
    }
    for (int i = 0; !status && i < outcome->payload_count; i++)
        status = write_payload(writer, &outcome->payloads[i], offsets[i], type, sums, err);
    return status;
}

static fp4_status save(fp4_writer *writer, fp4_outcome *outcome, fp4_error *err)
{
    const double start = fp4_now();
    digest sums = {0};
    XXH3_64bits_reset(&sums.output);
    XXH3_64bits_reset(&sums.quantized);
    writer->unsynced = false;
    fp4_status status = write_payloads(writer, outcome, &sums, err);
    outcome->row.write_s = fp4_now() - start;
    if (!status && writer->unsynced) status = fp4_sync(writer->file->fd, writer->file->path, err);
    if (status) return status;
    outcome->row.overflows = sums.overflows;
    fp4_hash_format(XXH3_64bits_digest(&sums.output), outcome->row.checksum);
    if (fp4_item_saves(outcome->item) & FP4_SAVE_QUANTIZED)
        fp4_hash_format(XXH3_64bits_digest(&sums.quantized), outcome->row.quantized_checksum);
    return FP4_OK;
}

void fp4_write_outcome(fp4_writer *writer, fp4_outcome *outcome)
{
    fp4_error err;
    if (fp4_row_is(&outcome->row, FP4_DONE)) {
        const fp4_rank_context *rank_ctx = writer->rank_ctx;
        const fp4_status status = save(writer, outcome, &err);
        fp4_row_set_status(&outcome->row, status, &err);
        /* The row of a block across ranks has named the busiest so far. */
        if (status) fp4_row_set_rank(&outcome->row, &rank_ctx->ranks[rank_ctx->world.rank]);
    }
    fp4_result_message *message = current_message(writer);
    if (!fp4_row_is(&outcome->row, FP4_PENDING))
        message->item = outcome->item - writer->file->plan->items;
    message->ends_task = outcome->ends_task;
    message->row = outcome->row;
    send_message(writer);
}

void fp4_writer_close(fp4_writer *writer)
{
    const fp4_device *device = &writer->rank_ctx->device;
    if (writer->staging) device->backend->release_staging(device, writer->staging);
}
