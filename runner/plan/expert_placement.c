#include "runner/plan/expert_placement.h"

#include <stdlib.h>
#include <string.h>

#include "quant/alloc.h"

enum { MOST_TRIES = 1 << 28 }; /* which bounds each search to about a second */

static const double GOOD_ENOUGH = 1.01;

void fp4_place_contiguously(int experts, int ranks, int32_t *expert_ranks)
{
    for (int rank = 0; rank < ranks; rank++)
        for (int i = 0; i < experts / ranks + (rank < experts % ranks); i++) *expert_ranks++ = rank;
}

typedef struct {
    const fp4_group *groups;
    int experts, ranks;
    int32_t *expert_ranks;
    int64_t *rows; /* of each rank */
    int64_t tries;
} placement;

static int heaviest_first(const void *a, const void *b, void *groups)
{
    const int i = *(const int *)a, j = *(const int *)b;
    const int64_t x = ((const fp4_group *)groups)[i].m, y = ((const fp4_group *)groups)[j].m;
    return x != y ? (x < y) - (x > y) : i - j;
}

/* Heaviest first, each to the rank with the fewest rows that still has room. */
static void deal(placement *self)
{
    int *order = fp4_calloc(self->experts, sizeof *order),
        *held = fp4_calloc(self->ranks, sizeof *held);
    const int even = self->experts / self->ranks;
    int spare = self->experts % self->ranks; /* ranks that may take one more */
    for (int g = 0; g < self->experts; g++) order[g] = g;
    qsort_r(order, self->experts, sizeof *order, heaviest_first, (void *)self->groups);
    for (const int *g = order; g < order + self->experts; g++) {
        int best = 0;
        for (int rank = 1; rank < self->ranks; rank++) {
            const int room = even + (spare > 0);
            if (held[best] >= room || (held[rank] < room && self->rows[rank] < self->rows[best]))
                best = rank;
        }
        spare -= held[best]++ == even;
        self->expert_ranks[*g] = best;
        self->rows[best] += self->groups[*g].m;
    }
    free(order);
    free(held);
}

/* An expert leaves the busiest rank for another, which gives `back` in return, or -1. */
typedef struct {
    int expert, rank, back;
    int64_t rows; /* of the busier of the two ranks afterwards */
} trade;

static void consider(placement *self, trade own, trade *best)
{
    const int64_t moved =
        self->groups[own.expert].m - (own.back < 0 ? 0 : self->groups[own.back].m);
    own.rows =
        fp4_max(self->rows[self->expert_ranks[own.expert]] - moved, self->rows[own.rank] + moved);
    if (own.rows < best->rows) *best = own;
    self->tries++;
}

static void move(placement *self, int expert, int rank)
{
    self->rows[self->expert_ranks[expert]] -= self->groups[expert].m;
    self->rows[self->expert_ranks[expert] = rank] += self->groups[expert].m;
}

/* Makes the best swap, or else the best gift. False if neither helps. */
static bool relieve(placement *self, int busiest, bool swaps)
{
    trade best = {-1, .rows = self->rows[busiest]};
    for (int g = 0; g < self->experts && self->tries < MOST_TRIES; g++) {
        if (self->expert_ranks[g] != busiest) continue;
        for (int other = 0; other < (swaps ? self->experts : self->ranks); other++)
            consider(self,
                     swaps ? (trade){g, self->expert_ranks[other], other} : (trade){g, other, -1},
                     &best);
    }
    if (best.expert < 0) return false;
    move(self, best.expert, best.rank);
    if (best.back >= 0) move(self, best.back, busiest);
    return true;
}

/* Gives the rows of the busiest rank, once that has few enough or no trade helps it. */
static int64_t trade_until(placement *self, double enough)
{
    for (;;) {
        int busiest = 0;
        for (int rank = 1; rank < self->ranks; rank++)
            if (self->rows[rank] > self->rows[busiest]) busiest = rank;
        if ((double)self->rows[busiest] <= enough ||
            !(relieve(self, busiest, true) || relieve(self, busiest, false)))
            return self->rows[busiest];
    }
}

/* Trading can get stuck short of its goal, and then starts again from the contiguous placement. */
void fp4_place_balanced(const fp4_group *groups, int experts, int ranks, int32_t *expert_ranks)
{
    placement dealt = {groups, experts, ranks, expert_ranks, fp4_calloc(ranks, sizeof(int64_t))};
    placement runs = {groups, experts, ranks, fp4_calloc(experts, sizeof *expert_ranks),
                      fp4_calloc(ranks, sizeof(int64_t))};
    double enough = 0;
    deal(&dealt);
    fp4_place_contiguously(experts, ranks, runs.expert_ranks);
    for (int g = 0; g < experts; g++) {
        enough += GOOD_ENOUGH * (double)groups[g].m / ranks;
        runs.rows[runs.expert_ranks[g]] += groups[g].m;
    }
    const int64_t most = trade_until(&dealt, enough);
    if ((double)most > enough && trade_until(&runs, enough) < most)
        memcpy(expert_ranks, runs.expert_ranks, experts * sizeof *expert_ranks);
    free(dealt.rows);
    free(runs.rows);
    free(runs.expert_ranks);
}
