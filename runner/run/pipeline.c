#include "runner/run/pipeline.h"

#include <semaphore.h>
#include <stdatomic.h>

#include "runner/chunked/chunked.h"
#include "runner/exchange/items.h"
#include "runner/plan/plan.h"
#include "runner/ranks/signals.h"
#include "runner/run/compute.h"
#include "runner/run/writer.h"

enum {
    WAITING_OUTCOMES = 1,
    WAITING_MESSAGES = 16,
    MAX_READERS = 10,    /* more threads than this read no faster */
    SHARE_OF_MEMORY = 8, /* a layer above one such part runs alone */
    MAX_RETRIES = 3,     /* in smaller pieces, when memory runs out */
};
enum { LOADER, COMPUTER, WRITER, THREADS };

struct fp4_pipeline {
    const fp4_rank_context *rank_ctx;
    const fp4_result_file *file;
    fp4_fifo tasks, loaded, outcomes, messages;
    fp4_writer writer;
    fp4_team team;
    fp4_transport transport;
    sem_t permits, go;
    atomic_bool stopping, waiting;
    atomic_int unended; /* tasks */
    atomic_llong latest;
    pthread_t threads[THREADS];
};

typedef struct {
    fp4_task task;
    const fp4_layer_plan *layer;
    fp4_loaded *loaded;      /* NULL if it is too large for that */
    fp4_loaded_block *block; /* in its place, if the layer's experts are spread over ranks */
} layer_task;

static bool runs_alone(const fp4_pipeline *self, const fp4_layer_plan *layer)
{
    return layer->settings->timing.repeats > 0 || layer->ranks > 0 ||
           fp4_layer_memory(layer) * SHARE_OF_MEMORY > self->rank_ctx->budget;
}

/* Times are of whole layers, so a layer that is timed must fit. */
static bool may_chunk(const fp4_pipeline *self, const fp4_layer_plan *layer)
{
    return layer->settings->timing.repeats == 0 && !layer->ranks && runs_alone(self, layer);
}

static void return_permits(fp4_pipeline *self, int count)
{
    for (int i = 0; i < count; i++) sem_post(&self->permits);
}

/* A GPU's readers spin while they upload, so they leave a quarter of the CPUs to the others. */
static int count_readers(const fp4_rank_context *rank_ctx)
{
    const int threads = rank_ctx->threads;
    return fp4_device_is_host(&rank_ctx->device) ? threads
                                                 : (int)fp4_min(threads - threads / 4, MAX_READERS);
}

static void *load_layers(void *context)
{
    fp4_pipeline *self = context;
    const fp4_device *device = &self->rank_ctx->device;
    fp4_transfer transfer = {.device = device, .threads = count_readers(self->rank_ctx)};
    for (layer_task *next; (next = fp4_fifo_take(&self->tasks));
         fp4_fifo_put(&self->loaded, next)) {
        const int permits = runs_alone(self, next->layer) ? FP4_LAYERS_IN_FLIGHT : 1;
        for (int taken = 0; taken < permits && !self->stopping;)
            taken += sem_wait(&self->permits) == 0;
        if (self->stopping) continue;
        if (may_chunk(self, next->layer) && fp4_layer_memory(next->layer) > self->rank_ctx->budget)
            continue;
        if (self->unended == 1) self->latest = next->task.first;
        device->backend->begin_range("read");
        if (next->layer->ranks)
            next->block = fp4_load_block(&transfer, next->layer, self->team.rank, self->file->path);
        else
            next->loaded = fp4_load_layer(&transfer, next->layer);
        device->backend->end_range();
    }
    fp4_transfer_close(&transfer);
    fp4_fifo_close(&self->loaded);
    return NULL;
}

static void write_outcome(fp4_pipeline *self, fp4_outcome *outcome)
{
    self->rank_ctx->device.backend->begin_range("write");
    fp4_write_outcome(&self->writer, outcome);
    self->rank_ctx->device.backend->end_range();
    self->unended -= outcome->ends_task;
    fp4_outcome_free(outcome);
}

/* Replicas start each item together, so that they draw on the node's power and cooling at once. */
static void await_replicas(fp4_pipeline *self)
{
    fp4_result_message *message = fp4_calloc(1, sizeof *message);
    *message = (fp4_result_message){
        .size = offsetof(fp4_result_message, fragments), .item = -1, .ready = true};
    self->waiting = true;
    fp4_fifo_put(&self->messages, message);
    while (!self->stopping && sem_wait(&self->go) != 0) continue;
    self->waiting = false;
}

/* Does the task's items from `item` on. If it may, it gives up at one for which memory runs out,
 * and gives that; otherwise -1. */
static int64_t compute_items(fp4_pipeline *self, fp4_compute_state *state, const layer_task *work,
                             int64_t item, bool may_give_up)
{
    const fp4_backend *backend = self->rank_ctx->device.backend;
    const fp4_job_plan *plan = self->file->plan;
    const int64_t first = fp4_next_item(self->file, &work->task, work->task.first);
    fp4_prepared shared;
    fp4_prepare(&shared, work->loaded);
    for (int64_t next; item >= 0; item = next) {
        if (plan->job.replicated) await_replicas(self);
        if (self->stopping) break;
        next = fp4_next_item(self->file, &work->task, item + 1);
        backend->begin_range(plan->items[item].recipe->name);
        fp4_outcome *outcome = fp4_compute(state, &shared, &plan->items[item], item == first);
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
            fp4_fifo_put(&self->outcomes, outcome);
    }
    fp4_prepared_close(&shared);
    return item;
}

static void compute_task(fp4_pipeline *self, fp4_compute_state *state, layer_task *work)
{
    const fp4_rank_context *rank_ctx = self->rank_ctx;
    fp4_chunking pieces = {rank_ctx->budget, rank_ctx->threads, {.beside = self->file->path}};
    int64_t item = fp4_next_item(self->file, &work->task, work->task.first);
    self->latest = item;
    for (int retries = 0; item >= 0 && !self->stopping; retries++) {
        if (!work->loaded) {
            work->loaded = fp4_chunked_load(&rank_ctx->device, work->layer, &pieces);
            pieces.budget /= 4;
        }
        item = compute_items(self, state, work, item,
                             retries < MAX_RETRIES && may_chunk(self, work->layer));
        fp4_loaded_free(work->loaded);
        work->loaded = NULL;
    }
}

/* Ranks hear of a stop at different times, and one that went on alone would wait for ever. So they
 * vote before every step. */
static void compute_block(fp4_pipeline *self, fp4_compute_state *state, const layer_task *work)
{
    fp4_team alone = {self->rank_ctx, .size = 1};
    fp4_team *team = fp4_is_collective(work->layer) ? &self->team : &alone;
    const int64_t first = fp4_next_item(self->file, &work->task, work->task.first);
    self->latest = first;
    if (fp4_team_any(team, self->stopping)) return;
    fp4_prepared_block prepared;
    fp4_prepare_block(&prepared, work->block, team, &self->transport);
    for (int64_t item = first; item >= 0 && !fp4_team_any(team, self->stopping);) {
        fp4_outcome *outcome =
            fp4_compute_block(state, &prepared, &self->file->plan->items[item], item == first);
        item = fp4_next_item(self->file, &work->task, item + 1);
        outcome->ends_task = item < 0;
        write_outcome(self, outcome);
    }
    fp4_prepared_block_close(&prepared);
}

static void *compute_layers(void *context)
{
    fp4_pipeline *self = context;
    const fp4_device *device = &self->rank_ctx->device;
    fp4_compute_state state = {.rank_ctx = self->rank_ctx};
    device->backend->select(device->index);
    for (layer_task *work; (work = fp4_fifo_take(&self->loaded)); free(work)) {
        device->backend->begin_range(work->layer->settings->name);
        if (work->layer->ranks)
            compute_block(self, &state, work);
        else
            compute_task(self, &state, work);
        device->backend->end_range();
        if (work->loaded) fp4_loaded_free(work->loaded);
        if (work->block) fp4_block_free(work->block);
        if (runs_alone(self, work->layer)) return_permits(self, FP4_LAYERS_IN_FLIGHT);
    }
    fp4_transport_close(&self->transport);
    fp4_fifo_close(&self->outcomes);
    return NULL;
}

static void *write_outcomes(void *context)
{
    fp4_pipeline *self = context;
    for (fp4_outcome *outcome; (outcome = fp4_fifo_take(&self->outcomes));) {
        const bool last = outcome->ends_task;
        write_outcome(self, outcome);
        return_permits(self, last);
    }
    fp4_writer_close(&self->writer);
    fp4_fifo_close(&self->messages);
    return NULL;
}

fp4_pipeline *fp4_pipeline_start(const fp4_rank_context *rank_ctx, const fp4_result_file *file)
{
    static void *(*const entry_points[THREADS])(void *) = {load_layers, compute_layers,
                                                           write_outcomes};
    fp4_pipeline *self = fp4_calloc(1, sizeof *self);
    self->rank_ctx = rank_ctx;
    self->file = file;
    self->writer = (fp4_writer){.rank_ctx = rank_ctx, .file = file, .messages = &self->messages};
    if (fp4_spreads_experts(file->plan)) fp4_team_open(&self->team, rank_ctx);
    fp4_fifo_init(&self->tasks, FP4_MAX_TASKS);
    fp4_fifo_init(&self->loaded, FP4_LAYERS_IN_FLIGHT);
    fp4_fifo_init(&self->outcomes, WAITING_OUTCOMES);
    fp4_fifo_init(&self->messages, WAITING_MESSAGES);
    sem_init(&self->permits, 0, FP4_LAYERS_IN_FLIGHT);
    sem_init(&self->go, 0, 0);
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&self->threads[i], NULL, entry_points[i], self) != 0) fp4_no_memory();
    return self;
}

void fp4_pipeline_add(fp4_pipeline *pipeline, const fp4_task *task)
{
    layer_task *work = fp4_calloc(1, sizeof *work);
    *work = (layer_task){*task, pipeline->file->plan->items[task->first].layer};
    pipeline->unended++;
    fp4_note_activity();
    fp4_fifo_put(&pipeline->tasks, work);
}

void fp4_pipeline_go(fp4_pipeline *pipeline)
{
    sem_post(&pipeline->go);
}

fp4_activity fp4_pipeline_activity(fp4_pipeline *pipeline)
{
    return (fp4_activity){fp4_activity_count(),
                          pipeline->unended > 0 && !pipeline->waiting ? pipeline->latest : -1,
                          pipeline->team.exchanging};
}

fp4_result_message *fp4_pipeline_next_message(fp4_pipeline *pipeline, long microseconds)
{
    return fp4_fifo_take_within(&pipeline->messages, microseconds);
}

void fp4_pipeline_stop(fp4_pipeline *pipeline)
{
    pipeline->stopping = true;
    fp4_ask_to_stop(FP4_STOP_BY_RANK_0);
    return_permits(pipeline, 1); /* wakes the loader */
    fp4_pipeline_go(pipeline);
    fp4_fifo_close(&pipeline->tasks);
}

bool fp4_pipeline_has_ended(fp4_pipeline *pipeline)
{
    return fp4_fifo_has_ended(&pipeline->messages);
}

void fp4_pipeline_free(fp4_pipeline *pipeline)
{
    for (int i = 0; i < THREADS; i++) pthread_join(pipeline->threads[i], NULL);
    fp4_team_close(&pipeline->team);
    fp4_fifo_destroy(&pipeline->tasks);
    fp4_fifo_destroy(&pipeline->loaded);
    fp4_fifo_destroy(&pipeline->outcomes);
    fp4_fifo_destroy(&pipeline->messages);
    sem_destroy(&pipeline->permits);
    sem_destroy(&pipeline->go);
    free(pipeline);
}
