#include "runner/ranks/scheduler.h"
#include "runner/ranks/signals.h"
#include "runner/ranks/watchdog.h"

#include <unistd.h>

enum { MOST_UNSENT = 16 };

static void obey(const fp4_world *world, fp4_pipeline *pipeline, fp4_watch *watch)
{
    for (fp4_message message; fp4_world_receive(world, &message); free(message.bytes)) {
        if (message.tag == FP4_TAG_TASK) fp4_pipeline_add(pipeline, message.bytes);
        if (message.tag == FP4_TAG_GO) fp4_pipeline_go(pipeline);
        if (message.tag == FP4_TAG_BEAT) fp4_watch_hear(watch, 0, &(fp4_beat){0});
        if (message.tag != FP4_TAG_STOP) continue;
        watch->count = 0;
        fp4_pipeline_stop(pipeline);
    }
}

/* Without rank 0 nothing more can be recorded, so there is nothing to wait for. */
static void keep_watch(fp4_watch *watch, fp4_pipeline *pipeline)
{
    fp4_beat own;
    fp4_error why;
    if (!fp4_watch_tick(watch, pipeline, &own)) return;
    fp4_world_send(0, FP4_TAG_BEAT, &own, sizeof own);
    if (fp4_watch_find_hung(watch, &why) >= 0) fp4_world_abort(fp4_conclude(FP4_ERR_DEVICE, &why));
}

void fp4_follow(const fp4_station *station, const fp4_result_file *file)
{
    fp4_pipeline *pipeline = fp4_pipeline_start(station, file);
    fp4_watch watch = fp4_watch_open(file->agenda, station);
    for (bool told = false; !fp4_pipeline_has_ended(pipeline);) {
        if (!told && fp4_stop_reason() == FP4_ON_A_SIGNAL) {
            fp4_world_send(0, FP4_TAG_SIGNALLED, NULL, 0);
            told = true;
        }
        obey(&station->world, pipeline, &watch);
        keep_watch(&watch, pipeline);
        if (fp4_world_unsent() >= MOST_UNSENT) {
            usleep(FP4_POLL_US);
            continue;
        }
        fp4_receipt *receipt = fp4_pipeline_receipt(pipeline, FP4_POLL_US);
        if (receipt) fp4_world_send(0, FP4_TAG_RECEIPT, receipt, receipt->size);
        free(receipt);
    }
    fp4_world_send(0, FP4_TAG_BYE, NULL, 0);
    fp4_watch_close(&watch);
    fp4_pipeline_free(pipeline);
}
