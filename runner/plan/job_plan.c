#include "runner/plan/plan.h"

#include "io/result/tables.h"
#include "runner/job/limits.h"
#include "runner/plan/planner.h"

static void open_sources(fp4_agenda *agenda)
{
    fp4_job *job = &agenda->job;
    agenda->sources = fp4_arena_array(&job->arena, job->input_count, sizeof(fp4_source *));
    for (int i = 0; i < job->input_count; i++) {
        const fp4_input *input = &job->inputs[i];
        fp4_error err;
        if (input->path && fp4_source_open(input->path, &agenda->sources[i], &err))
            fp4_complain(&job->complaints, input->source, "input %s: %s", input->alias, err.text);
    }
}

static void add_replicas(fp4_agenda *agenda, fp4_item *item, int replicas)
{
    for (item->replica = 0; item->replica < replicas; item->replica++, item->variant++) {
        agenda->items = fp4_grow(agenda->items, agenda->item_count, sizeof *item);
        agenda->items[agenda->item_count++] = *item;
    }
}

fp4_status fp4_agenda_list_items(fp4_agenda *agenda, int replicas, fp4_kernel_lister *lister,
                                 const void *context, fp4_error *err)
{
    free(agenda->items);
    agenda->items = NULL;
    agenda->item_count = 0;
    for (fp4_layer *layer = agenda->layers; layer < agenda->layers + agenda->layer_count; layer++) {
        layer->first_item = agenda->item_count;
        for (int recipe = 0; recipe < layer->settings->recipe_count; recipe++) {
            fp4_item item = {layer, &layer->settings->recipes[recipe]};
            for (int i = 0; lister && (item.kernel = lister(context, &item, i)); i++)
                add_replicas(agenda, &item, replicas);
            if (item.variant == 0) add_replicas(agenda, &item, replicas);
        }
        layer->item_count = agenda->item_count - layer->first_item;
        if (agenda->item_count > FP4_MAX_ITEMS)
            return fp4_fail(err, FP4_ERR_INPUT,
                            "%s: with its kernels and replicas it has more than %d items; split it",
                            agenda->job.complaints.path, FP4_MAX_ITEMS);
    }
    return FP4_OK;
}

bool fp4_agenda_make(fp4_agenda *agenda, const fp4_job_request *request)
{
    *agenda = (fp4_agenda){0};
    fp4_job *job = &agenda->job;
    fp4_job_read(job, request);
    open_sources(agenda);
    agenda->layers = fp4_arena_array(&job->arena, job->layer_count, sizeof *agenda->layers);
    int64_t groups = 0;
    for (int i = 0; i < job->layer_count && job->complaints.kept < FP4_MOST_COMPLAINTS; i++) {
        fp4_layer *layer = &agenda->layers[agenda->layer_count];
        agenda->layer_count += fp4_layer_plan(agenda, &job->layers[i], layer);
        if ((groups += layer->group_count) > FP4_MOST_JOB_GROUPS)
            return fp4_complain(&job->complaints, NULL,
                                "the job has more than %d groups in all; split it",
                                FP4_MOST_JOB_GROUPS);
    }
    fp4_error err;
    if (fp4_agenda_list_items(agenda, 1, NULL, NULL, &err))
        fp4_complain_as_is(&job->complaints, err.text);
    return job->complaints.made == 0;
}

void fp4_agenda_free(fp4_agenda *agenda)
{
    for (int i = 0; i < agenda->job.input_count; i++)
        if (agenda->sources[i]) agenda->sources[i]->close(agenda->sources[i]);
    free(agenda->items);
    fp4_job_free(&agenda->job);
}
