#include "runner/run/dealer.h"

#include <unistd.h>

#include "runner/plan/sizes.h"
#include "runner/run/ledger.h"
#include "runner/run/pipeline.h"
#include "runner/run/signals.h"

enum { TAG_LAYER, TAG_STOP, TAG_RECEIPT, TAG_SIGNALLED, TAG_BYE };

/* MPI's own waits spin, which would take a core from the work. */
enum { POLL_US = 500, LONE_POLL_US = 100000, MOST_IN_A_COMMIT = 4096 };

typedef struct {
    double effort;
    int layer;
} card;

typedef struct {
    const fp4_agenda *agenda;
    const fp4_world *world;
    fp4_pipeline *pipeline;
    fp4_ledger ledger;
    card *deck;
    int cards, dealt, finished;
    bool signalled; /* some other rank was */
    int *held;      /* unfinished layers, for each rank */
    int gone;       /* ranks that have said goodbye */
} dealer;

static int largest_first(const void *a, const void *b)
{
    const card *x = a, *y = b;
    return x->effort != y->effort ? (x->effort < y->effort) - (x->effort > y->effort)
                                  : x->layer - y->layer;
}

static void make_deck(dealer *self, const fp4_result_file *file)
{
    const fp4_layer *layers = self->agenda->layers;
    self->deck = fp4_calloc(self->agenda->layer_count, sizeof *self->deck);
    for (int i = 0; i < self->agenda->layer_count; i++)
        if (fp4_next_wanted(file, &layers[i], 0) >= 0)
            self->deck[self->cards++] = (card){fp4_layer_effort(&layers[i]), i};
    qsort(self->deck, self->cards, sizeof *self->deck, largest_first);
}

/* A busy rank gets layers to read ahead, but not the last few, which wait for whoever is free. */
static bool wants_more(const dealer *self, int rank)
{
    const int left = self->cards - self->dealt, held = self->held[rank];
    if (left == 0 || self->world->size == 1) return left > 0;
    return held < FP4_LAYERS_IN_FLIGHT && left >= held * self->world->size;
}

static void deal(dealer *self)
{
    for (;;) {
        int rank = 0;
        for (int other = 1; other < self->world->size; other++)
            if (self->held[other] < self->held[rank]) rank = other;
        if (!wants_more(self, rank)) return;
        const int *layer = &self->deck[self->dealt++].layer;
        self->held[rank]++;
        if (rank == 0)
            fp4_pipeline_add(self->pipeline, &self->agenda->layers[*layer]);
        else
            fp4_world_post(rank, TAG_LAYER, layer, sizeof *layer);
    }
}

static void accept_receipt(dealer *self, int rank, fp4_receipt *receipt)
{
    self->held[rank] -= receipt->ends_layer;
    self->finished += receipt->ends_layer;
    fp4_ledger_enter(&self->ledger, receipt);
}

static void hear_others(dealer *self)
{
    fp4_message message;
    while (self->ledger.waiting_count < MOST_IN_A_COMMIT &&
           fp4_world_receive(self->world, &message)) {
        self->signalled |= message.tag == TAG_SIGNALLED;
        self->gone += message.tag == TAG_BYE;
        if (message.tag == TAG_RECEIPT)
            accept_receipt(self, message.from, message.bytes);
        else
            free(message.bytes);
    }
}

static void hear_own(dealer *self)
{
    long wait = self->world->size > 1 ? POLL_US : LONE_POLL_US;
    for (fp4_receipt *receipt; self->ledger.waiting_count < MOST_IN_A_COMMIT &&
                               (receipt = fp4_pipeline_receipt(self->pipeline, wait));
         wait = 0)
        accept_receipt(self, 0, receipt);
}

/* What the ranks had begun is still finished and recorded. */
static void stop_all(dealer *self)
{
    for (int rank = 1; rank < self->world->size; rank++) fp4_world_post(rank, TAG_STOP, NULL, 0);
    fp4_pipeline_stop(self->pipeline);
    for (fp4_receipt *receipt; (receipt = fp4_pipeline_drain(self->pipeline));)
        accept_receipt(self, 0, receipt);
    while (self->gone < self->world->size - 1) {
        usleep(POLL_US);
        hear_others(self);
        fp4_ledger_commit(&self->ledger);
    }
}

static fp4_status lead(dealer *self, fp4_result_file *file, fp4_error *err)
{
    self->ledger = fp4_ledger_open(file);
    make_deck(self, file);
    self->held = fp4_calloc(self->world->size, sizeof *self->held);
    while (!self->ledger.fault && self->finished < self->cards && !self->signalled &&
           !fp4_stop_is_asked()) {
        deal(self); /* before the commit, so that no rank waits for the disk */
        fp4_ledger_commit(&self->ledger);
        fp4_progress_tick(&self->ledger.progress);
        hear_own(self);
        hear_others(self);
    }
    stop_all(self);
    free(self->deck);
    free(self->held);
    return fp4_ledger_close(&self->ledger, err);
}

static void forward(fp4_receipt *receipt)
{
    fp4_world_send(0, TAG_RECEIPT, receipt, receipt->size);
    free(receipt);
}

static void follow(const dealer *self)
{
    for (bool stopped = false, told = false; !stopped;) {
        if (!told && fp4_stop_is_asked()) {
            fp4_world_send(0, TAG_SIGNALLED, NULL, 0);
            told = true;
        }
        fp4_message message;
        while (fp4_world_receive(self->world, &message)) {
            stopped |= message.tag == TAG_STOP;
            if (message.tag == TAG_LAYER)
                fp4_pipeline_add(self->pipeline, &self->agenda->layers[*(int *)message.bytes]);
            free(message.bytes);
        }
        fp4_receipt *receipt = fp4_pipeline_receipt(self->pipeline, POLL_US);
        if (receipt) forward(receipt);
    }
    fp4_pipeline_stop(self->pipeline);
    for (fp4_receipt *receipt; (receipt = fp4_pipeline_drain(self->pipeline));) forward(receipt);
    fp4_world_send(0, TAG_BYE, NULL, 0);
}

fp4_status fp4_work_through(const fp4_agenda *agenda, const fp4_station *station,
                            fp4_result_file *file, fp4_error *err)
{
    dealer self = {.agenda = agenda,
                   .world = &station->world,
                   .pipeline = fp4_pipeline_start(agenda, station, file)};
    if (self.world->rank == 0) return lead(&self, file, err);
    follow(&self);
    return FP4_OK;
}
