#include "runner/ranks/scheduler.h"

#include "runner/plan/plan.h"

static int in_dealing_order(const void *a, const void *b)
{
    const fp4_card *x = a, *y = b;
    if (x->deaths != y->deaths) return x->deaths < y->deaths ? -1 : 1;
    if (x->effort != y->effort) return x->effort > y->effort ? -1 : 1;
    return (x->task.first > y->task.first) - (x->task.first < y->task.first);
}

static fp4_card *add_card(fp4_card *deck, int64_t *count, fp4_card card)
{
    deck = fp4_grow(deck, *count, sizeof card);
    deck[(*count)++] = card;
    return deck;
}

static fp4_task replicas_of(const fp4_agenda *agenda, int64_t item)
{
    fp4_task task = {item - agenda->items[item].replica, item + 1, FP4_ALONE};
    while (task.end < agenda->item_count && agenda->items[task.end].replica > 0) task.end++;
    return task;
}

fp4_card *fp4_make_deck(const fp4_result_file *file, int64_t *count)
{
    const fp4_agenda *agenda = file->agenda;
    fp4_card *deck = NULL;
    fp4_task alone = {0};
    *count = 0;
    for (const fp4_layer *layer = agenda->layers; layer < agenda->layers + agenda->layer_count;
         layer++) {
        fp4_card whole = {
            {layer->first_item, layer->first_item + layer->item_count, FP4_WITH_LAYER},
            .deaths = -1,
            .effort = agenda->job.replicated ? 0 : fp4_layer_effort(layer)};
        for (int64_t item = whole.task.first; item < whole.task.end; item++) {
            const int64_t deaths = file->rows[item].interruptions;
            if (file->fates[item] == FP4_WITH_LAYER) whole.deaths = fp4_max(whole.deaths, deaths);
            if (file->fates[item] != FP4_ALONE || item < alone.end) continue;
            alone = replicas_of(agenda, item);
            deck = add_card(deck, count, (fp4_card){alone, deaths});
        }
        if (whole.deaths >= 0) deck = add_card(deck, count, whole);
    }
    if (deck) qsort(deck, *count, sizeof *deck, in_dealing_order);
    return deck;
}
