/* Keeps the finished items of an earlier run. Only rank 0 does this, under the lock. */
#ifndef FP4_RUNNER_RECORD_RESUME_H
#define FP4_RUNNER_RECORD_RESUME_H

#include "io/result/results.h"
#include "runner/record/result_file.h"

/* The result of an earlier run. Initialize one with `results`, zeroed if there was no such run. */
typedef struct {
    fp4_results results;
    int64_t *matches; /* for each item, the index of its previous row, or -1 */
    bool ended;       /* no item was left pending */
    bool same_rules;
    bool same_items; /* it has exactly this job's items, and all that it finished are still valid */
    bool reachable;  /* every dataset that is still to be written has a usable file offset */
    double kept_bytes;
    int64_t rank_rows;
} fp4_previous_result;

/* A root attribute with the checksum of the `accept` rules that gave the verdicts. Without rules
 * the attribute is absent, and the checksum is -1. */
#define FP4_RULES_ATTRIBUTE "accept_checksum"
int64_t fp4_rules_checksum(const fp4_accept_rules *own);

/* Replaces the file's pending rows with the previous rows that are still valid. Returns
 * FP4_ERR_INPUT if the previous result has finished items that the job does not name. */
fp4_status fp4_reuse_rows(fp4_result_file *file, fp4_previous_result *previous, int ranks,
                          bool verify, fp4_error *err);

/* Whether the run can write into the previous file, and so avoid copying it. */
bool fp4_can_resume_in_place(fp4_result_file *file, fp4_previous_result *previous, int ranks);

/* Prepares the open previous file for that: makes its failed rows pending, and records this run's
 * ranks. */
fp4_status fp4_resume_in_place(fp4_result_file *file, const fp4_previous_result *previous,
                               const fp4_rank_context *rank_ctx, fp4_error *err);

void fp4_previous_result_free(fp4_previous_result *previous);

/* Otherwise, builds and publishes a new result file with what is kept of the previous one, and sets
 * the file's `offsets` and `row_indices`. Until it succeeds, the previous file is unchanged. */
fp4_status fp4_build_result(fp4_result_file *file, const fp4_previous_result *previous,
                            const fp4_rank_context *rank_ctx, const char *command, fp4_error *err);

#endif
