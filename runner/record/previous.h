/* The result of an earlier run, and what this run makes of it. Only rank 0 has one, under the
 * lock. */
#ifndef FP4_RUNNER_RECORD_PREVIOUS_H
#define FP4_RUNNER_RECORD_PREVIOUS_H

#include "io/result/standing.h"
#include "runner/record/result_file.h"

/* What becomes of a previous row. */
enum {
    FP4_FATE_UNNAMED, /* the job has no such item */
    FP4_FATE_MATCHED, /* it belongs to one of this run's items */
    FP4_FATE_CARRIED, /* --only or --shard leaves its layer out, so it stays as it is */
    FP4_FATE_DROPPED, /* its layer has moved to another shard, which would never update it */
};

/* Initialize one with `results`, zeroed if there was no such run. */
typedef struct {
    fp4_results results;
    fp4_row_index index;
    uint8_t *fates;        /* for each previous row */
    fp4_manifest manifest; /* the new one, by which the previous rows are judged */
    int64_t *matches;      /* for each item, the index of its previous row, or -1 */
    bool ended;            /* no item was left pending */
    bool same_rules;
    bool same_items; /* it has exactly this job's items, and all that it finished are still valid */
    bool reachable;  /* every dataset that is still to be written has a usable file offset */
    double kept_bytes;
    int64_t rank_rows, manifest_offset;
} fp4_previous_result;

/* The value of FP4_RULES_ATTRIBUTE. */
int64_t fp4_rules_checksum(const fp4_accept_rules *own);

/* --- The steps of opening a result, in their order. */

/* Makes the new manifest, for which it plans the layers that this run leaves out too. Where the
 * files of a finished row are no longer the same, it compares their data with the row's hashes. */
fp4_status fp4_survey_job(fp4_job_plan *plan, const char *path, fp4_previous_result *previous,
                          bool verify, int threads, fp4_error *err);

/* Replaces the file's pending rows with the previous rows that are still valid, and says which
 * finished ones are not. Returns FP4_ERR_INPUT if some are of items that the job does not name. */
fp4_status fp4_reuse_rows(fp4_result_file *file, fp4_previous_result *previous, int ranks,
                          bool verify, fp4_error *err);

/* Whether the run has nothing to write at all. */
bool fp4_is_up_to_date(const fp4_result_file *file, const fp4_previous_result *previous);

/* Whether the run can write into the previous file, and so avoid copying it. */
bool fp4_can_resume_in_place(fp4_result_file *file, fp4_previous_result *previous, int ranks);

/* Prepares the open previous file for that: writes the new manifest, makes failed rows pending,
 * and records this run's ranks. */
fp4_status fp4_resume_in_place(fp4_result_file *file, const fp4_previous_result *previous,
                               const fp4_rank_context *rank_ctx, fp4_error *err);

/* Otherwise, builds and publishes a new result file with what is kept of the previous one, and sets
 * the file's `offsets` and `row_indices`. Until it succeeds, the previous file is unchanged. */
fp4_status fp4_build_result(fp4_result_file *file, const fp4_previous_result *previous,
                            const fp4_rank_context *rank_ctx, const char *command, fp4_error *err);

/* Whether the previous result is of this run's --shard, or neither is a shard. */
static inline bool fp4_is_same_shard(const fp4_job *job, const fp4_results *results)
{
    return fp4_max(fp4_reader_attribute(&results->reader, "shards"), 0) == job->shards &&
           fp4_max(fp4_reader_attribute(&results->reader, "shard"), 0) == job->shard;
}

#endif
