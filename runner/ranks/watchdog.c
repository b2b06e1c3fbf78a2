#include "runner/ranks/watchdog.h"

enum { SAMPLES_IN_A_PATIENCE = 1000 };

static const double LONGEST_STEP_S = 1, BEAT_S = 5, WARNING_S = 60;

fp4_watch fp4_watch_open(const fp4_agenda *agenda, const fp4_station *station)
{
    const fp4_world *world = &station->world;
    int64_t samples = SAMPLES_IN_A_PATIENCE; /* a timed series gives no sign until it ends */
    for (const fp4_settings *own = agenda->job.layers;
         own < agenda->job.layers + agenda->job.layer_count; own++)
        samples = fp4_max(samples, own->timing.warmup + own->timing.repeats);
    const int count = world->rank == 0 ? world->size : world->rank == 1;
    return (fp4_watch){agenda,
                       station,
                       station->hang_s * (double)samples / SAMPLES_IN_A_PATIENCE,
                       .last_look = fp4_now(),
                       .ranks = fp4_calloc(count, sizeof(fp4_watched)),
                       .count = count};
}

void fp4_watch_close(fp4_watch *watch)
{
    free(watch->ranks);
}

bool fp4_watch_tick(fp4_watch *watch, fp4_pipeline *pipeline, fp4_beat *own)
{
    const double now = fp4_now();
    watch->clock += fmin(now - watch->last_look, LONGEST_STEP_S);
    watch->last_look = now;
    if (watch->clock < watch->next_beat) return false;
    watch->next_beat = watch->clock + fmin(BEAT_S, watch->station->hang_s / 8);

    const fp4_activity activity = fp4_pipeline_activity(pipeline);
    if (activity.pulse != watch->pulse || activity.item < 0) watch->moved = watch->clock;
    watch->pulse = activity.pulse;
    *own = (fp4_beat){watch->clock - watch->moved, activity.item};
    return true;
}

void fp4_watch_hear(fp4_watch *watch, int rank, const fp4_beat *beat)
{
    watch->ranks[rank].beat = *beat;
    watch->ranks[rank].heard = watch->clock;
}

static void describe(const fp4_watch *watch, int rank, bool silent, double seconds, fp4_error *why)
{
    const fp4_item *item = &watch->agenda->items[fp4_max(watch->ranks[rank].beat.item, 0)];
    if (silent)
        fp4_error_set(why, "it has not answered for %.0f s", seconds);
    else
        fp4_error_set(why, "it has been at layer %s for %.0f s with no progress",
                      item->layer->settings->name, seconds);
    fp4_error_prefix(why, "%s hangs", fp4_describe_rank(&watch->station->ranks[rank]).text);
}

int fp4_watch_find_hung(fp4_watch *watch, fp4_error *why)
{
    for (int rank = 0; rank < watch->count; rank++) {
        fp4_watched *one = &watch->ranks[rank];
        const bool silent = watch->clock - one->heard > one->beat.still_s;
        const double seconds = silent ? watch->clock - one->heard : one->beat.still_s;
        const double limit = silent ? watch->station->hang_s : watch->patience_s;
        if (one->excused || seconds < fmin(WARNING_S, limit / 2)) continue;
        describe(watch, rank, silent, seconds, why);
        if (seconds >= limit) {
            const fp4_error cause = *why;
            fp4_error_set(why, "%s; check that node, or raise --hang-timeout", cause.text);
            one->excused = true;
            return rank;
        }
        if (!one->named) fp4_say("warning: %s; the run gives up at %.0f s", why->text, limit);
        one->named = true;
    }
    return -1;
}
