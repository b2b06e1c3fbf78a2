/* A result's /manifest: the whole job as its latest run saw it, with the layers that --only or
 * --shard left out. It lets a command tell which rows are current without the job or its inputs. */
#ifndef FP4_IO_RESULT_MANIFEST_H
#define FP4_IO_RESULT_MANIFEST_H

#include "io/result/tables.h"

/* Results of release 0.1.0 have none, and `entries` is then NULL. */
typedef struct {
    fp4_manifest_entry *entries; /* in the job's order */
    int64_t count;
    fp4_manifest_entry **sorted; /* by item */
} fp4_manifest;

/* The `item` of the entry for a layer under a recipe. */
int64_t fp4_manifest_key(const char *layer, const char *recipe);

/* Appends a zeroed entry. */
fp4_manifest_entry *fp4_manifest_add(fp4_manifest *manifest);

/* Makes the entries searchable. Call it once, after the last is added. */
void fp4_manifest_index(fp4_manifest *manifest);

/* NULL if the job has no such item. */
fp4_manifest_entry *fp4_manifest_find(const fp4_manifest *manifest, int64_t key);
fp4_manifest_entry *fp4_manifest_entry_of(const fp4_manifest *manifest, const fp4_result_row *row);

void fp4_manifest_free(fp4_manifest *manifest);

#endif
