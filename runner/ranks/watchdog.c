#include "runner/ranks/watchdog.h"

enum { SAMPLES_PER_TIMEOUT = 1000 };

static const double LONGEST_STEP_S = 1, HEARTBEAT_S = 5, WARNING_S = 60;

fp4_watchdog fp4_watchdog_open(const fp4_job_plan *plan, const fp4_rank_context *rank_ctx)
{
    const fp4_world *world = &rank_ctx->world;
    /* A timed series shows no progress until it ends, so a long series extends the timeout. */
    int64_t samples = SAMPLES_PER_TIMEOUT;
    for (const fp4_settings *own = plan->job.layers; own < plan->job.layers + plan->job.layer_count;
         own++)
        samples = fp4_max(samples, own->timing.warmup + own->timing.repeats);
    const int count = world->rank == 0 ? world->size : world->rank == 1;
    return (fp4_watchdog){plan,
                          rank_ctx,
                          rank_ctx->hang_timeout_s * (double)samples / SAMPLES_PER_TIMEOUT,
                          .last_tick = fp4_now(),
                          .ranks = fp4_calloc(count, sizeof(fp4_watched_rank)),
                          .count = count};
}

void fp4_watchdog_close(fp4_watchdog *watchdog)
{
    free(watchdog->ranks);
}

static double heartbeat_s(const fp4_watchdog *watchdog)
{
    return fmin(HEARTBEAT_S, watchdog->rank_ctx->hang_timeout_s / 8);
}

bool fp4_watchdog_tick(fp4_watchdog *watchdog, fp4_pipeline *pipeline, fp4_heartbeat *own)
{
    const double now = fp4_now();
    watchdog->clock += fmin(now - watchdog->last_tick, LONGEST_STEP_S);
    watchdog->last_tick = now;
    if (watchdog->clock < watchdog->next_heartbeat) return false;
    watchdog->next_heartbeat = watchdog->clock + heartbeat_s(watchdog);

    const fp4_activity activity = fp4_pipeline_activity(pipeline);
    if (activity.activity_count != watchdog->activity_count || activity.item < 0)
        watchdog->last_progress = watchdog->clock;
    watchdog->activity_count = activity.activity_count;
    *own = (fp4_heartbeat){watchdog->clock - watchdog->last_progress, activity.item,
                           activity.exchanging};
    return true;
}

void fp4_watchdog_record(fp4_watchdog *watchdog, int rank, const fp4_heartbeat *heartbeat)
{
    watchdog->ranks[rank].heartbeat = *heartbeat;
    watchdog->ranks[rank].last_heartbeat = watchdog->clock;
}

static void describe(const fp4_watchdog *watchdog, int rank, bool silent, double seconds,
                     fp4_error *why)
{
    const fp4_item *item = &watchdog->plan->items[fp4_max(watchdog->ranks[rank].heartbeat.item, 0)];
    if (silent)
        fp4_error_set(why, "it has not answered for %.0f s", seconds);
    else if (watchdog->ranks[rank].heartbeat.exchanging)
        fp4_error_set(why, "it and all others have waited in the exchange of layer %s for %.0f s",
                      item->layer->settings->name, seconds);
    else
        fp4_error_set(why, "it has been at layer %s for %.0f s with no progress",
                      item->layer->settings->name, seconds);
    fp4_error_prefix(why, "%s hangs", fp4_describe_rank(&watchdog->rank_ctx->ranks[rank]).text);
}

/* A rank that waits for another is not to blame, unless all wait. This is how long they have. */
static double deadlocked_s(const fp4_watchdog *watchdog)
{
    double seconds = INFINITY;
    for (const fp4_watched_rank *one = watchdog->ranks; one < watchdog->ranks + watchdog->count;
         one++) {
        if (one->ignored) continue;
        /* What a silent rank last said may be from before it had the item. */
        if (watchdog->clock - one->last_heartbeat > 3 * heartbeat_s(watchdog)) return 0;
        if (one->heartbeat.item >= 0)
            seconds = fmin(seconds, one->heartbeat.exchanging ? one->heartbeat.stalled_s : 0);
    }
    return seconds;
}

int fp4_watchdog_find_hung(fp4_watchdog *watchdog, fp4_error *why)
{
    const double all_waited_s = deadlocked_s(watchdog);
    for (int rank = 0; rank < watchdog->count; rank++) {
        fp4_watched_rank *one = &watchdog->ranks[rank];
        const bool silent = watchdog->clock - one->last_heartbeat > one->heartbeat.stalled_s;
        const double stalled_s =
            fmin(one->heartbeat.stalled_s, one->heartbeat.exchanging ? all_waited_s : INFINITY);
        const double seconds = silent ? watchdog->clock - one->last_heartbeat : stalled_s;
        const double limit =
            silent ? watchdog->rank_ctx->hang_timeout_s : watchdog->stall_timeout_s;
        if (one->ignored || seconds < fmin(WARNING_S, limit / 2)) continue;
        describe(watchdog, rank, silent, seconds, why);
        if (seconds >= limit) {
            const fp4_error cause = *why;
            fp4_error_set(why, "%s; check that node, or raise --hang-timeout", cause.text);
            one->ignored = true;
            return rank;
        }
        if (!one->warned) fp4_say("warning: %s; the run gives up at %.0f s", why->text, limit);
        one->warned = true;
    }
    return -1;
}
