/* Reads a result file's rows, also while a run is writing them. */
#ifndef FP4_IO_RESULTS_H
#define FP4_IO_RESULTS_H

#include "io/tables.h"
#include "quant/error.h"

/* On FP4_OK the caller frees *rows. Fields are found by name, and those that the file lacks are
 * absent. A row that is only partly written is pending. */
fp4_status fp4_results_read(const char *path, fp4_row **rows, int64_t *count, fp4_error *err);

/* An item's table under /groups. A layer that is not grouped has a count of 0, and an item that is
 * not done has no rows. */
typedef struct {
    fp4_group_row *rows;
    int64_t count;
} fp4_groups;

typedef struct {
    fp4_row *rows;
    fp4_groups *groups; /* one for each row; all empty unless they were asked for */
    int64_t count;
} fp4_results;

/* The rows as above, and their groups from the same file even if a new run replaces it meanwhile.
 * Free `results` either way. */
fp4_status fp4_results_load(const char *path, bool with_groups, fp4_results *results,
                            fp4_error *err);
void fp4_results_free(fp4_results *results);

#endif
