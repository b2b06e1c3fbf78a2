#include "runner/run/pipeline.h"

#include <semaphore.h>
#include <stdatomic.h>

#include "runner/chunked/chunked.h"
#include "runner/plan/plan.h"
#include "runner/ranks/signals.h"
#include "runner/run/compute.h"
#include "runner/run/writer.h"

enum {
    WAITING_OUTCOMES = 1,
    WAITING_RECEIPTS = 16,
    MOST_READERS = 10,   /* more threads than this read no faster */
    SHARE_OF_MEMORY = 8, /* a layer above one such part runs alone */
    MOST_RETRIES = 3,    /* in smaller pieces, when memory runs out */
};
enum { LOADER, COMPUTER, WRITER, THREADS };

struct fp4_pipeline {
    const fp4_station *station;
    const fp4_result_file *file;
    fp4_queue tasks, loaded, outcomes, receipts;
    fp4_writer writer;
    sem_t permits, go;
    atomic_bool stopping, waiting;
    atomic_int unended; /* tasks */
    atomic_llong latest;
    pthread_t threads[THREADS];
};

typedef struct {
    fp4_task task;
    const fp4_layer *layer;
    fp4_loaded *loaded; /* NULL if it is too large for that */
} errand;

static bool runs_alone(const fp4_pipeline *self, const fp4_layer *layer)
{
    return layer->settings->timing.repeats > 0 ||
           fp4_layer_memory(layer) * SHARE_OF_MEMORY > self->station->budget;
}

/* Times are of whole products, so a layer that is timed must fit. */
static bool may_stream(const fp4_pipeline *self, const fp4_layer *layer)
{
    return layer->settings->timing.repeats == 0 && runs_alone(self, layer);
}

static void return_permits(fp4_pipeline *self, int count)
{
    for (int i = 0; i < count; i++) sem_post(&self->permits);
}

/* A GPU's readers spin while they upload, so they leave a quarter of the CPUs to the others. */
static int count_readers(const fp4_station *station)
{
    const int threads = station->threads;
    return fp4_device_is_host(&station->device) ? threads
                                                : (int)fp4_min(threads - threads / 4, MOST_READERS);
}

static void *load_layers(void *context)
{
    fp4_pipeline *self = context;
    const fp4_device *device = &self->station->device;
    fp4_transfer transfer = {.device = device, .threads = count_readers(self->station)};
    for (errand *next; (next = fp4_queue_take(&self->tasks)); fp4_queue_put(&self->loaded, next)) {
        const int permits = runs_alone(self, next->layer) ? FP4_LAYERS_IN_FLIGHT : 1;
        for (int taken = 0; taken < permits && !self->stopping;)
            taken += sem_wait(&self->permits) == 0;
        if (self->stopping) continue;
        if (may_stream(self, next->layer) && fp4_layer_memory(next->layer) > self->station->budget)
            continue;
        if (self->unended == 1) self->latest = next->task.first;
        device->backend->begin_range("read");
        next->loaded = fp4_load_layer(&transfer, next->layer);
        device->backend->end_range();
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
    self->unended -= outcome->ends_task;
    fp4_outcome_free(outcome);
}

/* Replicas start each item together, so that they draw on the node's power and cooling at once. */
static void await_replicas(fp4_pipeline *self)
{
    fp4_receipt *receipt = fp4_calloc(1, sizeof *receipt);
    *receipt = (fp4_receipt){.size = offsetof(fp4_receipt, fragments), .item = -1, .ready = true};
    self->waiting = true;
    fp4_queue_put(&self->receipts, receipt);
    while (!self->stopping && sem_wait(&self->go) != 0) continue;
    self->waiting = false;
}

/* Does the task's items from `item` on. If it may, it gives up at one for which memory runs out,
 * and gives that; otherwise -1. */
static int64_t compute_items(fp4_pipeline *self, fp4_computer *computer, const errand *work,
                             int64_t item, bool may_give_up)
{
    const fp4_backend *backend = self->station->device.backend;
    const fp4_agenda *agenda = self->file->agenda;
    const int64_t first = fp4_next_item(self->file, &work->task, work->task.first);
    fp4_prepared shared;
    fp4_prepare(&shared, work->loaded);
    for (int64_t next; item >= 0; item = next) {
        if (agenda->job.replicated) await_replicas(self);
        if (self->stopping) break;
        next = fp4_next_item(self->file, &work->task, item + 1);
        backend->begin_range(agenda->items[item].recipe->name);
        fp4_outcome *outcome = fp4_compute(computer, &shared, &agenda->items[item], item == first);
        backend->end_range();
        if (may_give_up && fp4_row_failure(&outcome->row) == FP4_ERR_MEMORY) {
            fp4_outcome_free(outcome);
            break;
        }
        outcome->ends_task = next < 0;
        /* The writer's thread is idle then, and must not disturb the next recipe's timing. */
        if (runs_alone(self, work->layer))
            write_outcome(self, outcome);
        else
            fp4_queue_put(&self->outcomes, outcome);
    }
    fp4_prepared_close(&shared);
    return item;
}

static void compute_task(fp4_pipeline *self, fp4_computer *computer, errand *work)
{
    const fp4_station *station = self->station;
    fp4_stream pieces = {station->budget, station->threads, {.beside = self->file->path}};
    int64_t item = fp4_next_item(self->file, &work->task, work->task.first);
    self->latest = item;
    for (int retries = 0; item >= 0 && !self->stopping; retries++) {
        if (!work->loaded) {
            work->loaded = fp4_stream_layer(&station->device, work->layer, &pieces);
            pieces.budget /= 4;
        }
        item = compute_items(self, computer, work, item,
                             retries < MOST_RETRIES && may_stream(self, work->layer));
        fp4_loaded_free(work->loaded);
        work->loaded = NULL;
    }
}

static void *compute_layers(void *context)
{
    fp4_pipeline *self = context;
    const fp4_device *device = &self->station->device;
    fp4_computer computer = {.station = self->station};
    device->backend->attach(device);
    for (errand *work; (work = fp4_queue_take(&self->loaded)); free(work)) {
        device->backend->begin_range(work->layer->settings->name);
        compute_task(self, &computer, work);
        device->backend->end_range();
        if (work->loaded) fp4_loaded_free(work->loaded);
        if (runs_alone(self, work->layer)) return_permits(self, FP4_LAYERS_IN_FLIGHT);
    }
    fp4_queue_close(&self->outcomes);
    return NULL;
}

static void *write_outcomes(void *context)
{
    fp4_pipeline *self = context;
    for (fp4_outcome *outcome; (outcome = fp4_queue_take(&self->outcomes));) {
        const bool last = outcome->ends_task;
        write_outcome(self, outcome);
        return_permits(self, last);
    }
    fp4_writer_close(&self->writer);
    fp4_queue_close(&self->receipts);
    return NULL;
}

fp4_pipeline *fp4_pipeline_start(const fp4_station *station, const fp4_result_file *file)
{
    static void *(*const stages[THREADS])(void *) = {load_layers, compute_layers, write_outcomes};
    fp4_pipeline *self = fp4_calloc(1, sizeof *self);
    self->station = station;
    self->file = file;
    self->writer = (fp4_writer){.station = station, .file = file, .receipts = &self->receipts};
    fp4_queue_init(&self->tasks, FP4_MOST_TASKS);
    fp4_queue_init(&self->loaded, FP4_LAYERS_IN_FLIGHT);
    fp4_queue_init(&self->outcomes, WAITING_OUTCOMES);
    fp4_queue_init(&self->receipts, WAITING_RECEIPTS);
    sem_init(&self->permits, 0, FP4_LAYERS_IN_FLIGHT);
    sem_init(&self->go, 0, 0);
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&self->threads[i], NULL, stages[i], self) != 0) fp4_no_memory();
    return self;
}

void fp4_pipeline_add(fp4_pipeline *pipeline, const fp4_task *task)
{
    errand *work = fp4_calloc(1, sizeof *work);
    *work = (errand){*task, pipeline->file->agenda->items[task->first].layer};
    pipeline->unended++;
    fp4_pulse();
    fp4_queue_put(&pipeline->tasks, work);
}

void fp4_pipeline_go(fp4_pipeline *pipeline)
{
    sem_post(&pipeline->go);
}

/* One product on the CPU may take any time, but unlike a wait for a GPU it never spins in vain. */
fp4_activity fp4_pipeline_activity(fp4_pipeline *pipeline)
{
    fp4_activity activity = {fp4_pulses(),
                             pipeline->unended > 0 && !pipeline->waiting ? pipeline->latest : -1};
    clockid_t clock;
    struct timespec used;
    if (fp4_device_is_host(&pipeline->station->device) &&
        pthread_getcpuclockid(pipeline->threads[COMPUTER], &clock) == 0 &&
        clock_gettime(clock, &used) == 0)
        activity.pulse += used.tv_sec * 1000 + used.tv_nsec / 1000000;
    return activity;
}

fp4_receipt *fp4_pipeline_receipt(fp4_pipeline *pipeline, long microseconds)
{
    return fp4_queue_take_within(&pipeline->receipts, microseconds);
}

void fp4_pipeline_stop(fp4_pipeline *pipeline)
{
    pipeline->stopping = true;
    fp4_ask_to_stop(FP4_BY_RANK_0);
    return_permits(pipeline, 1); /* wakes the loader */
    fp4_pipeline_go(pipeline);
    fp4_queue_close(&pipeline->tasks);
}

bool fp4_pipeline_has_ended(fp4_pipeline *pipeline)
{
    return fp4_queue_has_ended(&pipeline->receipts);
}

void fp4_pipeline_free(fp4_pipeline *pipeline)
{
    for (int i = 0; i < THREADS; i++) pthread_join(pipeline->threads[i], NULL);
    fp4_queue_destroy(&pipeline->tasks);
    fp4_queue_destroy(&pipeline->loaded);
    fp4_queue_destroy(&pipeline->outcomes);
    fp4_queue_destroy(&pipeline->receipts);
    sem_destroy(&pipeline->permits);
    sem_destroy(&pipeline->go);
    free(pipeline);
}
