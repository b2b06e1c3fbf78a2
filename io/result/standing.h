/* The one rule by which every command judges a result: which rows are current, and whether any are
 * missing. */
#ifndef FP4_IO_RESULT_STANDING_H
#define FP4_IO_RESULT_STANDING_H

#include "io/result/results.h"

/* How a finished row compares with the job as it last ran. */
typedef enum {
    FP4_CURRENT,
    /* These deserve a warning, but the row may be used. */
    FP4_OVERRIDDEN, /* it did not get the --set of an --only run on other layers */
    FP4_UNNAMED,    /* the job does not have its item */
    FP4_UNCOMPARED, /* its input files are others now, which agree with them in a sample */
    /* These are stale, and the row must be redone. */
    FP4_OTHER_SETTINGS,
    FP4_OTHER_INPUTS,
    FP4_OTHER_FINGERPRINT, /* either of those; a row of release 0.1.0 does not say which */
    FP4_STANDING_COUNT
} fp4_standing;

static inline bool fp4_is_stale(fp4_standing standing)
{
    return standing >= FP4_OTHER_SETTINGS;
}

/* Judges a row by its item's entry in a manifest. `entry` is NULL if the manifest lacks it. */
fp4_standing fp4_standing_by(const fp4_manifest_entry *entry, const fp4_result_row *row);

/* Judges a row by its own file. One that is not done has nothing that could be stale. */
fp4_standing fp4_row_standing(const fp4_results *results, const fp4_result_row *row);

/* How one row of an item differs from another in what it was made from, or FP4_CURRENT. */
fp4_standing fp4_rows_differ(const fp4_result_row *a, const fp4_result_row *b);

/* Finished rows, counted by their standing. Start with a zeroed one. */
typedef struct {
    int64_t counts[FP4_STANDING_COUNT];
    const fp4_result_row *examples[FP4_STANDING_COUNT];
} fp4_tally;

void fp4_tally_add(fp4_tally *tally, fp4_standing standing, const fp4_result_row *row);

/* For messages: "4 finished items, such as ffn0 nvfp4, whose inputs have changed". */
fp4_error fp4_tally_describe(const fp4_tally *tally, fp4_standing standing);

/* FP4_ERR_INPUT if the file lacks items that its job was asked for, as one shard of several does,
 * or a merged file without some shard. Layers that --only left out are not missed. */
fp4_status fp4_check_whole(const fp4_results *results, fp4_error *err);

/* FP4_ERR_INPUT unless the row is done, is not stale, and has its saved tensors intact. It reads
 * them all. The message names neither the file nor the item. */
fp4_status fp4_check_usable(const fp4_results *results, const fp4_result_row *row, fp4_error *err);

/* For each of `shards` shards, sets covered[i] if the file is that shard or was merged from it. */
void fp4_note_shards(const fp4_results *results, int64_t shards, bool *covered);

/* The N of the --shard I/N that the file is, or was merged from; otherwise 0. */
int64_t fp4_shard_count(const fp4_results *results);

#endif
