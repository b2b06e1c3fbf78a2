#include "runner/ranks/scheduler.h"

#include "runner/plan/plan.h"

static int in_scheduling_order(const void *a, const void *b)
{
    const fp4_queued_task *x = a, *y = b;
    if (x->crash_count != y->crash_count) return x->crash_count < y->crash_count ? -1 : 1;
    if (x->cost != y->cost) return x->cost > y->cost ? -1 : 1;
    return (x->task.first > y->task.first) - (x->task.first < y->task.first);
}

static fp4_queued_task *add_task(fp4_queued_task *queue, int64_t *count, fp4_queued_task queued)
{
    queue = fp4_grow(queue, *count, sizeof queued);
    queue[(*count)++] = queued;
    return queue;
}

static fp4_task replicas_of(const fp4_job_plan *plan, int64_t item)
{
    fp4_task task = {item - plan->items[item].replica, item + 1, FP4_ACTION_RUN_ALONE};
    while (task.end < plan->item_count && plan->items[task.end].replica > 0) task.end++;
    return task;
}

fp4_queued_task *fp4_order_tasks(const fp4_result_file *file, int64_t *count)
{
    const fp4_job_plan *plan = file->plan;
    fp4_queued_task *queue = NULL;
    fp4_task alone = {0};
    *count = 0;
    for (const fp4_layer_plan *layer = plan->layers; layer < plan->layers + plan->layer_count;
         layer++) {
        fp4_queued_task whole = {
            {layer->first_item, layer->first_item + layer->item_count, FP4_ACTION_RUN},
            .crash_count = -1,
            .cost = plan->job.replicated ? 0 : fp4_layer_cost(layer)};
        for (int64_t item = whole.task.first; item < whole.task.end; item++) {
            const int64_t crash_count = file->rows[item].interruptions;
            if (file->actions[item] == FP4_ACTION_RUN)
                whole.crash_count = fp4_max(whole.crash_count, crash_count);
            if (file->actions[item] != FP4_ACTION_RUN_ALONE || item < alone.end) continue;
            alone = replicas_of(plan, item);
            queue = add_task(queue, count, (fp4_queued_task){alone, crash_count});
        }
        if (whole.crash_count >= 0) queue = add_task(queue, count, whole);
    }
    if (queue) qsort(queue, *count, sizeof *queue, in_scheduling_order);
    return queue;
}
