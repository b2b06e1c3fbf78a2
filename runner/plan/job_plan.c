#include "runner/plan/plan.h"

#include "io/result/tables.h"
#include "runner/job/limits.h"
#include "runner/plan/planner.h"

static void open_sources(fp4_job_plan *plan)
{
    fp4_job *job = &plan->job;
    plan->sources = fp4_arena_array(&job->arena, job->input_count, sizeof(fp4_source *));
    for (int i = 0; i < job->input_count; i++) {
        const fp4_input *input = &job->inputs[i];
        fp4_error err;
        if (input->path && fp4_source_open(input->path, &plan->sources[i], &err))
            fp4_diagnose(&job->diagnostics, input->source, "input %s: %s", input->alias, err.text);
    }
}

static void add_replicas(fp4_job_plan *plan, fp4_item *item, int replicas)
{
    for (item->replica = 0; item->replica < replicas; item->replica++, item->variant++) {
        plan->items = fp4_grow(plan->items, plan->item_count, sizeof *item);
        plan->items[plan->item_count++] = *item;
    }
}

fp4_status fp4_list_items(fp4_job_plan *plan, int ranks, fp4_kernel_lister *lister,
                          const void *context, fp4_error *err)
{
    const int replicas = plan->job.replicated ? ranks : 1;
    free(plan->items);
    plan->items = NULL;
    plan->item_count = 0;
    for (fp4_layer_plan *layer = plan->layers; layer < plan->layers + plan->layer_count; layer++) {
        if (layer->ranks && !layer->settings->estimate.ranks) layer->ranks = ranks;
        layer->first_item = plan->item_count;
        for (int recipe = 0; recipe < layer->settings->recipe_count; recipe++) {
            fp4_item item = {layer, &layer->settings->recipes[recipe]};
            for (int i = 0; lister && (item.kernel = lister(context, &item, i)); i++)
                add_replicas(plan, &item, replicas);
            if (item.variant == 0) add_replicas(plan, &item, replicas);
        }
        layer->item_count = plan->item_count - layer->first_item;
        if (plan->item_count > FP4_MAX_ITEMS)
            return fp4_fail(err, FP4_ERR_INPUT,
                            "%s: with its kernels and replicas it has more than %d items; split it",
                            plan->job.diagnostics.path, FP4_MAX_ITEMS);
    }
    return FP4_OK;
}

bool fp4_plan_job(fp4_job_plan *plan, const fp4_job_request *request)
{
    *plan = (fp4_job_plan){0};
    fp4_job *job = &plan->job;
    fp4_job_read(job, request);
    open_sources(plan);
    plan->layers = fp4_arena_array(&job->arena, job->layer_count, sizeof *plan->layers);
    int64_t groups = 0;
    for (int i = 0; i < job->layer_count && job->diagnostics.count < FP4_MAX_DIAGNOSTICS; i++) {
        fp4_layer_plan *layer = &plan->layers[plan->layer_count];
        plan->layer_count += fp4_plan_layer(plan, &job->layers[i], layer);
        if ((groups += layer->group_count) > FP4_MAX_JOB_GROUPS)
            return fp4_diagnose(&job->diagnostics, NULL,
                                "the job has more than %d groups in all; split it",
                                FP4_MAX_JOB_GROUPS);
    }
    fp4_error err;
    if (fp4_list_items(plan, 1, NULL, NULL, &err))
        fp4_diagnose_verbatim(&job->diagnostics, err.text);
    return job->diagnostics.reported == 0;
}

bool fp4_spreads_experts(const fp4_job_plan *plan)
{
    for (int i = 0; i < plan->layer_count; i++)
        if (plan->layers[i].ranks && !plan->layers[i].settings->estimate.ranks) return true;
    return false;
}

void fp4_job_plan_free(fp4_job_plan *plan)
{
    for (int i = 0; i < plan->job.input_count; i++)
        if (plan->sources[i]) plan->sources[i]->close(plan->sources[i]);
    free(plan->items);
    fp4_job_free(&plan->job);
}
