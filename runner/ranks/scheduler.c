#include "runner/ranks/scheduler.h"

#include <unistd.h>

#include "runner/ranks/signals.h"
#include "runner/ranks/watchdog.h"
#include "runner/record/row_log.h"

enum {
    LONE_POLL_US = 20000,
    MOST_HELD = FP4_MOST_TASKS, /* so that a rank works on while rank 0 waits for the disk */
    MOST_HEARD = 256,           /* in one turn of the loop */
};

typedef struct {
    int held; /* tasks that it has not ended */
    bool ready, gone;
    double last_result;
} hand;

typedef struct {
    const fp4_station *station;
    const fp4_result_file *file;
    int ranks;
    fp4_pipeline *pipeline;
    fp4_ledger ledger;
    fp4_watch watch;
    fp4_card *deck;
    int64_t cards, next;
    hand *hands;
    int busy, ready, gone; /* how many ranks are */
    bool stopping, hung;
    double longest_s; /* that an item has taken */
} dealer;

static void give(dealer *self, const fp4_task *task, int rank)
{
    hand *to = &self->hands[rank];
    if (to->held == 0) to->last_result = fp4_now();
    self->busy += to->held++ == 0;
    fp4_ledger_lend(&self->ledger, task, rank);
    if (rank == 0)
        fp4_pipeline_add(self->pipeline, task);
    else
        fp4_world_send(rank, FP4_TAG_TASK, task, sizeof *task);
}

static bool needs_quiet(const dealer *self)
{
    return self->file->agenda->job.replicated || self->deck[self->next].task.fate == FP4_ALONE;
}

/* A busy rank gets layers to read ahead, but not the last few, which wait for whoever is free. */
static bool offer(dealer *self, int rank)
{
    const int64_t left = self->cards - self->next, held = self->hands[rank].held;
    if (self->stopping || left == 0 || needs_quiet(self) || held >= MOST_HELD) return false;
    if (self->ranks > 1 && left < held * self->ranks) return false;
    give(self, &self->deck[self->next++].task, rank);
    return true;
}

/* For when no rank is busy. */
static void deal_round(dealer *self)
{
    if (needs_quiet(self)) {
        fp4_ledger_commit(&self->ledger);
        fp4_task task = self->deck[self->next++].task;
        for (; task.replica < self->ranks; task.replica++)
            if (fp4_next_item(self->file, &task, task.first) >= 0) give(self, &task, task.replica);
    }
    for (int turn = 0; turn < MOST_HELD; turn++)
        for (int rank = 0; rank < self->ranks; rank++) offer(self, rank);
}

static void start_replicas(dealer *self)
{
    for (int rank = self->ranks - 1; rank >= 0; rank--) {
        if (self->hands[rank].ready && rank > 0) fp4_world_send(rank, FP4_TAG_GO, NULL, 0);
        if (self->hands[rank].ready && rank == 0) fp4_pipeline_go(self->pipeline);
        self->hands[rank].ready = false;
    }
    self->ready = 0;
}

static void accept_receipt(dealer *self, int rank, fp4_receipt *receipt)
{
    hand *from = &self->hands[rank];
    const bool ends_task = receipt->ends_task;
    from->ready |= receipt->ready;
    self->ready += receipt->ready;
    if (receipt->item >= 0) {
        const double now = fp4_now();
        self->longest_s = fmax(self->longest_s, now - from->last_result);
        from->last_result = now;
    }
    fp4_ledger_enter(&self->ledger, receipt);
    if (!ends_task) return;
    self->busy -= --from->held == 0;
    if (!self->ledger.fault && !fp4_stop_is_asked()) offer(self, rank);
}

static void dismiss(dealer *self, int rank)
{
    self->gone += !self->hands[rank].gone;
    self->hands[rank].gone = self->watch.ranks[rank].excused = true;
}

static void accept_message(dealer *self, fp4_message *message)
{
    const int tag = self->hands[message->from].gone ? -1 : message->tag;
    if (tag == FP4_TAG_SIGNALLED) fp4_ask_to_stop(FP4_ON_A_SIGNAL);
    if (tag == FP4_TAG_BYE) dismiss(self, message->from);
    if (tag == FP4_TAG_BEAT) fp4_watch_hear(&self->watch, message->from, message->bytes);
    if (tag == FP4_TAG_RECEIPT)
        accept_receipt(self, message->from, message->bytes);
    else
        free(message->bytes);
}

/* `own` has come from this rank's pipeline, or is NULL. False if nothing has come at all. */
static bool listen(dealer *self, fp4_receipt *own)
{
    int heard = own != NULL;
    if (own)
        accept_message(self, &(fp4_message){0, FP4_TAG_RECEIPT, own});
    else if (fp4_pipeline_has_ended(self->pipeline))
        dismiss(self, 0);
    for (fp4_message message;
         heard < MOST_HEARD && fp4_world_receive(&self->station->world, &message); heard++)
        accept_message(self, &message);
    return heard > 0;
}

static void keep_watch(dealer *self)
{
    fp4_beat own;
    fp4_error why;
    if (!fp4_watch_tick(&self->watch, self->pipeline, &own)) return;
    fp4_watch_hear(&self->watch, 0, &own);
    if (self->ranks > 1 && !self->stopping) fp4_world_send(1, FP4_TAG_BEAT, &own, sizeof own);
    fp4_world_unsent();
    for (int rank; (rank = fp4_watch_find_hung(&self->watch, &why)) >= 0; self->hung = true) {
        fp4_ledger_write_off(&self->ledger, &self->station->ranks[rank], &why);
        dismiss(self, rank);
    }
}

/* What the ranks have begun is still finished and recorded. */
static void stop_or_deal(dealer *self)
{
    const bool finished = self->next == self->cards && self->busy == 0;
    if (!finished) fp4_mind_time_limit(self->longest_s);
    self->stopping = finished || self->ledger.fault || fp4_stop_is_asked();
    if (self->stopping) {
        for (int rank = 1; rank < self->ranks; rank++) fp4_world_send(rank, FP4_TAG_STOP, NULL, 0);
        fp4_pipeline_stop(self->pipeline);
    } else if (self->busy == 0) {
        deal_round(self);
    } else if (self->ready == self->busy) {
        start_replicas(self);
    }
}

fp4_status fp4_lead(const fp4_station *station, fp4_result_file *file, fp4_dealt *dealt,
                    fp4_error *err)
{
    dealer self = {station,
                   file,
                   station->world.size,
                   fp4_pipeline_start(station, file),
                   fp4_ledger_open(file),
                   fp4_watch_open(file->agenda, station)};
    self.deck = fp4_make_deck(file, &self.cards);
    self.hands = fp4_calloc(self.ranks, sizeof *self.hands);
    const long poll_us = self.ranks > 1 ? FP4_POLL_US : LONE_POLL_US;
    for (bool heard = true; self.gone < self.ranks;) {
        fp4_receipt *own = fp4_pipeline_receipt(self.pipeline, heard ? 0 : poll_us);
        if (!heard && self.hands->gone) usleep(FP4_POLL_US);
        const double start = fp4_now();
        heard = listen(&self, own);
        keep_watch(&self);
        if (!self.stopping) stop_or_deal(&self);
        const bool commits = fp4_ledger_is_due(&self.ledger);
        if (commits) fp4_ledger_commit(&self.ledger);
        fp4_progress_tick(&self.ledger.progress);
        if (heard || commits) dealt->office_s += fp4_now() - start;
    }
    dealt->hung = self.hung;
    if (!self.hung) fp4_pipeline_free(self.pipeline);
    fp4_watch_close(&self.watch);
    free(self.deck);
    free(self.hands);
    return fp4_ledger_close(&self.ledger, err);
}
