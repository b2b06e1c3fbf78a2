/* Finds out, before a job runs, what `fp4run export` will make of its result. */
#ifndef FP4_RUNNER_PLAN_FORESEE_H
#define FP4_RUNNER_PLAN_FORESEE_H

#include "io/export/export.h"
#include "runner/plan/plan.h"

/* The model's folder, if the layer has all its weights from one and saves them quantized. Otherwise
 * NULL. */
const char *fp4_exportable_folder(const fp4_layer_plan *layer);

/* Takes the steps of an export that need no data, under the choices in `wish`. The caller frees
 * that whatever the status. */
fp4_status fp4_foresee_export(const fp4_job_plan *plan, fp4_export *wish, fp4_error *err);

/* The layer's activation as a job spells it, or NULL if it has no gate. */
const char *fp4_layer_activation(const fp4_layer_plan *layer);

#endif
