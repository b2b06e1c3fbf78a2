/* Tells the user what io/result/standing.h finds in a result. */
#ifndef FP4_RUNNER_RECORD_JUDGE_H
#define FP4_RUNNER_RECORD_JUDGE_H

#include "io/result/standing.h"
#include "runner/say.h"

/* Warns of every finished row that is not current. Returns whether any is stale. */
bool fp4_warn_of_versions(const fp4_results *results);

/* Does that, warns of missing items too, and gives the exit status of `report --status`. A shard
 * is not expected to have the other shards' items. */
fp4_exit fp4_judge_result(const fp4_results *results);

/* Says "PLACE: DOING 4 finished items, ..." and why, for each standing but the current one. */
void fp4_say_tally(const char *place, const char *doing, const fp4_tally *tally);

#endif
