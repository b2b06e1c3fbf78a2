/* Notices a rank that hangs: one that falls silent, or whose work stands still. */
#ifndef FP4_RUNNER_RANKS_WATCHDOG_H
#define FP4_RUNNER_RANKS_WATCHDOG_H

#include "runner/run/pipeline.h"

/* What a rank says of itself at intervals. */
typedef struct {
    double still_s; /* for how long its work has not moved */
    int64_t item;   /* that it was last busy with */
} fp4_beat;

typedef struct {
    fp4_beat beat;
    double heard;
    bool named, excused;
} fp4_watched;

typedef struct {
    const fp4_agenda *agenda;
    const fp4_station *station;
    double patience_s; /* with work that stands still */
    /* Its clock skips the time for which this process was itself stopped or blocked. */
    double clock, last_look, next_beat;
    uint64_t pulse;
    double moved; /* when that last changed */
    fp4_watched *ranks;
    int count; /* rank 0 watches all, and rank 1 watches it */
} fp4_watch;

fp4_watch fp4_watch_open(const fp4_agenda *agenda, const fp4_station *station);
void fp4_watch_close(fp4_watch *watch);

/* Call it often. True at intervals, and then *own is this rank's beat. */
bool fp4_watch_tick(fp4_watch *watch, fp4_pipeline *pipeline, fp4_beat *own);

void fp4_watch_hear(fp4_watch *watch, int rank, const fp4_beat *beat);

/* Warns of a rank that may hang. Gives one that has done so for longer than the station allows, and
 * watches it no more; otherwise -1. */
int fp4_watch_find_hung(fp4_watch *watch, fp4_error *why);

#endif
