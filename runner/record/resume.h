/* Keeps the finished items of an earlier run. Only rank 0 does this, under the lock. */
#ifndef FP4_RUNNER_RECORD_RESUME_H
#define FP4_RUNNER_RECORD_RESUME_H

#include "io/result/results.h"
#include "runner/record/result_file.h"

/* Start one with its results, which are zeroed if there are none. */
typedef struct {
    fp4_results results;
    int64_t *matches; /* for each item, the earlier row of that name, or -1 */
    bool ended;       /* no item was left pending */
    bool same_rules;
    bool same_items; /* the file is of this job as it is now, and all that it finished holds */
    bool reachable;  /* and every dataset that is still to be written has its offset */
    double kept_bytes;
    int64_t rank_rows;
} fp4_previous_result;

/* A root attribute that tells which rules the verdicts are by. It is absent, or -1, without any. */
#define FP4_RULES_ATTRIBUTE "accept_checksum"
int64_t fp4_rules_checksum(const fp4_accept_rules *own);

/* Puts the earlier rows that still hold in place of the file's pending ones. FP4_ERR_INPUT if the
 * earlier result has finished items that the job does not name. */
fp4_status fp4_reuse_rows(fp4_result_file *file, fp4_previous_result *previous, int ranks,
                          bool verify, fp4_error *err);

/* Whether the earlier file can be written as it is, which copies nothing. */
bool fp4_can_resume_in_place(fp4_result_file *file, fp4_previous_result *previous, int ranks);

/* Then, once it is open, makes its failed rows pending and records this run's ranks. */
fp4_status fp4_resume_in_place(fp4_result_file *file, const fp4_previous_result *previous,
                               const fp4_rank_context *rank_ctx, fp4_error *err);

void fp4_previous_result_free(fp4_previous_result *previous);

/* --- Builds a new result file, with what is kept of an earlier one, and gives it its name. */

/* Sets the file's offsets and places. Until it succeeds, the earlier file stays as it is. */
fp4_status fp4_build_result(fp4_result_file *file, const fp4_previous_result *previous,
                            const fp4_rank_context *rank_ctx, const char *command, fp4_error *err);

#endif
