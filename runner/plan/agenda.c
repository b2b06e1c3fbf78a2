#include "runner/plan/agenda.h"

#include "runner/plan/layer.h"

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

bool fp4_agenda_make(fp4_agenda *agenda, const fp4_job_request *request)
{
    *agenda = (fp4_agenda){0};
    fp4_job *job = &agenda->job;
    fp4_job_read(job, request);
    open_sources(agenda);
    agenda->layers = fp4_arena_array(&job->arena, job->layer_count, sizeof *agenda->layers);
    for (int i = 0; i < job->layer_count && job->complaints.kept < FP4_MOST_COMPLAINTS; i++) {
        fp4_layer *layer = &agenda->layers[agenda->layer_count];
        if (!fp4_layer_plan(agenda, &job->layers[i], layer)) continue;
        layer->first_item = agenda->item_count;
        agenda->item_count += layer->settings->recipe_count;
        agenda->layer_count++;
    }
    return job->complaints.made == 0;
}

void fp4_agenda_free(fp4_agenda *agenda)
{
    for (int i = 0; i < agenda->job.input_count; i++)
        if (agenda->sources[i]) agenda->sources[i]->close(agenda->sources[i]);
    fp4_job_free(&agenda->job);
}
