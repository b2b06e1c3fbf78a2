/* A job whose tensors are found and whose shapes agree: all that is known before any work. */
#ifndef FP4_RUNNER_PLAN_AGENDA_H
#define FP4_RUNNER_PLAN_AGENDA_H

#include "io/source.h"
#include "kernels/problem.h"
#include "runner/job/job.h"

/* A layer's input, or one side of its weights. */
typedef struct {
    const char *role; /* "input", "weight", "gate" or "up" */
    bool per_group;   /* its name has {g} */
    int count;        /* of tensors: 1, or one for each group */
    fp4_tensor *tensors;
    const char **references; /* alias:name */
    int stacked;             /* G, for weights in one [G, N, K] tensor; otherwise 0 */
} fp4_argument;

typedef struct {
    const fp4_settings *settings;
    int sides;
    fp4_argument arguments[3]; /* the input, then each side */
    bool grouped;
    int group_count;
    fp4_group *groups;
    int64_t first_item; /* the rest follow, one for each recipe */
} fp4_layer;

typedef struct {
    fp4_job job;
    fp4_source **sources; /* for each of the job's inputs; NULL if it could not be opened */
    fp4_layer *layers;
    int layer_count;
    int64_t item_count;
} fp4_agenda;

/* False if agenda->job.complaints has anything. Reads no tensor data but routing. Free the agenda
 * either way, and do not move it. */
bool fp4_agenda_make(fp4_agenda *agenda, const fp4_job_request *request);

void fp4_agenda_free(fp4_agenda *agenda);

#endif
