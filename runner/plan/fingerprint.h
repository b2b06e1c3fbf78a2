/* What an item's result depends on, as one hash. */
#ifndef FP4_RUNNER_PLAN_FINGERPRINT_H
#define FP4_RUNNER_PLAN_FINGERPRINT_H

#include "runner/plan/plan.h"

/* Covers the item's settings, the version of the arithmetic, and each tensor's name, shape and
 * type with its file's size and time; not folders, aliases, the back end or the number of ranks. */
uint64_t fp4_fingerprint(const fp4_item *item);

/* Covers only what ranks must agree on to share one result file: names and shapes. */
uint64_t fp4_agenda_outline(const fp4_agenda *agenda);

#endif
