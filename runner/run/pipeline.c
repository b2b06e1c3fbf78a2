#include "runner/run/pipeline.h"

#include <semaphore.h>
#include <stdatomic.h>

#include "runner/plan/sizes.h"
#include "runner/run/compute.h"
#include "runner/run/writer.h"

enum {
    WAITING_OUTCOMES = 1,
    WAITING_RECEIPTS = 16,
    MOST_READERS = 16,    /* more threads than this read no faster */
    SHARE_OF_MEMORY = 16, /* a layer above one such part runs alone, since ranks may share it too */
};

struct fp4_pipeline {
    const fp4_station *station;
    fp4_queue layers, loaded, outcomes, receipts;
    fp4_writer writer;
    sem_t permits;
    atomic_bool stopping;
    pthread_t threads[3];
};

static bool runs_alone(const fp4_pipeline *self, const fp4_layer *layer)
{
    return layer->settings->timing.repeats > 0 ||
           fp4_layer_memory(layer) * SHARE_OF_MEMORY > (double)self->station->device.memory_bytes;
}

static int permits_for(const fp4_pipeline *self, const fp4_layer *layer)
{
    return runs_alone(self, layer) ? FP4_LAYERS_IN_FLIGHT : 1;
}

static void return_permits(fp4_pipeline *self, int count)
{
    for (int i = 0; i < count; i++) sem_post(&self->permits);
}

static void *load_layers(void *context)
{
    fp4_pipeline *self = context;
    const fp4_device *device = &self->station->device;
    fp4_transfer transfer = {.device = device,
                             .threads = (int)fp4_min(self->station->threads, MOST_READERS)};
    for (const fp4_layer *layer; (layer = fp4_queue_take(&self->layers));) {
        for (int taken = 0; taken < permits_for(self, layer) && !self->stopping;)
            taken += sem_wait(&self->permits) == 0;
        if (self->stopping) break;
        device->backend->begin_range("read");
        fp4_loaded *loaded = fp4_load_layer(&transfer, layer);
        device->backend->end_range();
        fp4_queue_put(&self->loaded, loaded);
    }
    fp4_transfer_close(&transfer);
    fp4_queue_close(&self->loaded);
    return NULL;
}

static void write_outcome(fp4_pipeline *self, fp4_outcome *outcome)
{
    self->station->device.backend->begin_range("write");
    fp4_write_outcome(&self->writer, outcome);
    self->station->device.backend->end_range();
    fp4_outcome_free(outcome);
}

static void compute_layer(fp4_pipeline *self, fp4_computer *computer, fp4_loaded *loaded)
{
    const fp4_backend *backend = self->station->device.backend;
    const fp4_settings *settings = loaded->layer->settings;
    fp4_prepared shared;
    fp4_prepare(&shared, loaded);
    const fp4_result_file *file = self->writer.file;
    const int first = fp4_next_wanted(file, loaded->layer, 0);
    for (int recipe = first; recipe >= 0 && !self->stopping;
         recipe = fp4_next_wanted(file, loaded->layer, recipe + 1)) {
        backend->begin_range(settings->recipes[recipe].name);
        fp4_outcome *outcome = fp4_compute(computer, &shared, recipe, recipe == first);
        backend->end_range();
        /* The writer's thread is idle then, and must not disturb the next recipe's timing. */
        if (runs_alone(self, loaded->layer))
            write_outcome(self, outcome);
        else
            fp4_queue_put(&self->outcomes, outcome);
    }
    fp4_prepared_close(&shared);
}

static void *compute_layers(void *context)
{
    fp4_pipeline *self = context;
    const fp4_device *device = &self->station->device;
    fp4_computer computer = {.station = self->station};
    device->backend->attach(device);
    for (fp4_loaded *loaded; (loaded = fp4_queue_take(&self->loaded));) {
        const fp4_layer *layer = loaded->layer;
        device->backend->begin_range(layer->settings->name);
        if (!self->stopping) compute_layer(self, &computer, loaded);
        device->backend->end_range();
        fp4_loaded_free(loaded);
        if (runs_alone(self, layer)) return_permits(self, FP4_LAYERS_IN_FLIGHT);
    }
    fp4_queue_close(&self->outcomes);
    return NULL;
}

static void *write_outcomes(void *context)
{
    fp4_pipeline *self = context;
    for (fp4_outcome *outcome; (outcome = fp4_queue_take(&self->outcomes));) {
        const bool last =
            fp4_next_wanted(self->writer.file, outcome->layer, outcome->recipe + 1) < 0;
        write_outcome(self, outcome);
        return_permits(self, last);
    }
    fp4_writer_close(&self->writer);
    fp4_queue_close(&self->receipts);
    return NULL;
}

fp4_pipeline *fp4_pipeline_start(const fp4_agenda *agenda, const fp4_station *station,
                                 const fp4_result_file *file)
{
    static void *(*const stages[])(void *) = {load_layers, compute_layers, write_outcomes};
    fp4_pipeline *self = fp4_calloc(1, sizeof *self);
    self->station = station;
    self->writer = (fp4_writer){.station = station, .file = file, .receipts = &self->receipts};
    fp4_queue_init(&self->layers, agenda->layer_count);
    fp4_queue_init(&self->loaded, FP4_LAYERS_IN_FLIGHT);
    fp4_queue_init(&self->outcomes, WAITING_OUTCOMES);
    fp4_queue_init(&self->receipts, WAITING_RECEIPTS);
    sem_init(&self->permits, 0, FP4_LAYERS_IN_FLIGHT);
    for (int i = 0; i < FP4_COUNT(stages); i++)
        if (pthread_create(&self->threads[i], NULL, stages[i], self) != 0) fp4_no_memory();
    return self;
}

void fp4_pipeline_add(fp4_pipeline *pipeline, const fp4_layer *layer)
{
    fp4_queue_put(&pipeline->layers, (void *)layer);
}

fp4_receipt *fp4_pipeline_receipt(fp4_pipeline *pipeline, long microseconds)
{
    return fp4_queue_take_within(&pipeline->receipts, microseconds);
}

void fp4_pipeline_stop(fp4_pipeline *pipeline)
{
    pipeline->stopping = true;
    return_permits(pipeline, 1); /* wakes the loader */
    fp4_queue_close(&pipeline->layers);
}

fp4_receipt *fp4_pipeline_drain(fp4_pipeline *pipeline)
{
    fp4_receipt *receipt = fp4_queue_take(&pipeline->receipts);
    if (receipt) return receipt;
    for (int i = 0; i < FP4_COUNT(pipeline->threads); i++) pthread_join(pipeline->threads[i], NULL);
    fp4_queue_destroy(&pipeline->layers);
    fp4_queue_destroy(&pipeline->loaded);
    fp4_queue_destroy(&pipeline->outcomes);
    fp4_queue_destroy(&pipeline->receipts);
    sem_destroy(&pipeline->permits);
    free(pipeline);
    return NULL;
}
