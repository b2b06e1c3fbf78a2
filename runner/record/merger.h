/* Makes one result of several. The part that ran last says what the job is now, and so which of the
 * others' rows are current. */
#ifndef FP4_RUNNER_RECORD_MERGER_H
#define FP4_RUNNER_RECORD_MERGER_H

#include "io/result/standing.h"

typedef struct {
    fp4_results results;
    int64_t time_ns; /* of its latest run */
    int64_t shards;  /* see fp4_shard_count() */
    bool is_output;  /* it is the existing merged file, which comes last */
} fp4_merge_part;

/* A part's row, which may go into the merged file. */
typedef struct {
    fp4_result_row *row;
    const fp4_merge_part *part;
    const fp4_manifest_entry *own; /* its entry in its own file, or NULL */
    fp4_standing standing;         /* by the latest part's manifest */
    int64_t position;              /* in the job's order */
    bool damaged;                  /* then it is pending, and has nothing to copy */
} fp4_candidate;

/* Initialize one with `path`. */
typedef struct {
    const char *path;
    fp4_merge_part *parts;
    int part_count;
    const fp4_merge_part *latest;
    fp4_candidate *candidates;
    int64_t count;
} fp4_merger;

/* The entry that the merged file gets for an item if it takes that row. `latest` is the latest
 * part's entry. */
fp4_manifest_entry fp4_merged_entry(const fp4_manifest_entry *latest,
                                    const fp4_candidate *candidate);

/* Keeps one candidate for each item, in the job's order, and says what finished work it passes
 * over. Returns FP4_ERR_INPUT if two shards of one set disagree, each with a row that it holds
 * current. */
fp4_status fp4_merge_choose(fp4_merger *merger, fp4_error *err);

/* Builds and publishes the merged file. */
fp4_status fp4_merge_write(const fp4_merger *merger, const char *command, fp4_error *err);

#endif
