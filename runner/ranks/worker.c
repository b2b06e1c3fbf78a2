#include "runner/ranks/scheduler.h"
#include "runner/ranks/signals.h"
#include "runner/ranks/watchdog.h"

#include <unistd.h>

enum { MAX_UNSENT = 16 };

static void handle_messages(const fp4_world *world, fp4_pipeline *pipeline, fp4_watchdog *watchdog)
{
    for (fp4_message message; fp4_world_receive(world, &message); free(message.bytes)) {
        if (message.tag == FP4_TAG_TASK) fp4_pipeline_add(pipeline, message.bytes);
        if (message.tag == FP4_TAG_GO) fp4_pipeline_go(pipeline);
        if (message.tag == FP4_TAG_HEARTBEAT) fp4_watchdog_record(watchdog, 0, &(fp4_heartbeat){0});
        if (message.tag != FP4_TAG_STOP) continue;
        watchdog->count = 0;
        fp4_pipeline_stop(pipeline);
    }
}

/* A worker aborts the run if rank 0 hangs, since without rank 0 nothing more can be recorded. */
static void check_watchdog(fp4_watchdog *watchdog, fp4_pipeline *pipeline)
{
    fp4_heartbeat own;
    fp4_error why;
    if (!fp4_watchdog_tick(watchdog, pipeline, &own)) return;
    fp4_world_send(0, FP4_TAG_HEARTBEAT, &own, sizeof own);
    if (fp4_watchdog_find_hung(watchdog, &why) >= 0)
        fp4_world_abort(fp4_print_if_error(FP4_ERR_DEVICE, &why));
}

void fp4_run_worker(const fp4_rank_context *rank_ctx, const fp4_result_file *file)
{
    fp4_pipeline *pipeline = fp4_pipeline_start(rank_ctx, file);
    fp4_watchdog watchdog = fp4_watchdog_open(file->plan, rank_ctx);
    for (bool told = false; !fp4_pipeline_has_ended(pipeline);) {
        if (!told && fp4_stop_reason() == FP4_STOP_SIGNAL) {
            fp4_world_send(0, FP4_TAG_SIGNALLED, NULL, 0);
            told = true;
        }
        handle_messages(&rank_ctx->world, pipeline, &watchdog);
        check_watchdog(&watchdog, pipeline);
        if (fp4_world_unsent() >= MAX_UNSENT) {
            usleep(FP4_POLL_US);
            continue;
        }
        fp4_result_message *result = fp4_pipeline_next_message(pipeline, FP4_POLL_US);
        if (result) fp4_world_send(0, FP4_TAG_RESULT, result, result->size);
        free(result);
    }
    fp4_world_send(0, FP4_TAG_EXITED, NULL, 0);
    fp4_watchdog_close(&watchdog);
    fp4_pipeline_free(pipeline);
}
