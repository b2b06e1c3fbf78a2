/* Reads a result file's rows, also while a run is writing them. */
#ifndef FP4_IO_RESULT_RESULTS_H
#define FP4_IO_RESULT_RESULTS_H

#include "io/result/reader.h"
#include "io/result/tables.h"

/* On FP4_OK the caller frees *rows. Fields are found by name, and those that the file lacks are
 * absent. A row that is only partly written is pending. */
fp4_status fp4_results_read(const char *path, fp4_result_row **rows, int64_t *count,
                            fp4_error *err);

/* An item's table under /groups. A layer that is not grouped has a count of 0, and an item that is
 * not done has no rows. */
typedef struct {
    fp4_group_row *rows;
    int64_t count;
} fp4_groups;

/* Likewise of a sustained run. */
typedef struct {
    fp4_trace_row *rows;
    int64_t count;
} fp4_trace;

typedef struct {
    fp4_result_row *rows;
    fp4_groups *groups; /* one for each row; all empty unless they were asked for */
    fp4_trace *traces;  /* likewise */
    int64_t count;
    fp4_result_reader reader; /* the file, which stays open */
} fp4_results;

/* The rows as above, and their groups and traces from the same file even if a new run replaces it
 * meanwhile. Free `results` either way. */
fp4_status fp4_results_load(const char *path, bool with_groups, fp4_results *results,
                            fp4_error *err);
void fp4_results_free(fp4_results *results);

/* Finds rows by what names them. It points into the rows. */
typedef struct {
    const fp4_result_row **sorted; /* for free() */
    int64_t count;
} fp4_row_index;

fp4_row_index fp4_index_rows(const fp4_result_row *rows, int64_t count);

/* NULL if no row has that layer, recipe, requested kernel and replica. */
const fp4_result_row *fp4_find_row(const fp4_row_index *index, const fp4_result_row *like);

/* --- Holds the tensors that a finished row saved against its checksums, and against another's. */

/* FP4_ERR_INPUT, with the cause, if one is missing or differs. Adds what it read to *bytes. */
fp4_status fp4_verify_row(const fp4_result_reader *reader, const fp4_result_row *row, double *bytes,
                          fp4_error *err);

/* The norm of the difference of two rows' outputs, over that of the first. It is infinite if their
 * shapes differ, and NaN if one was not saved. */
fp4_status fp4_output_distance(const fp4_result_reader *const readers[2], const fp4_result_row *row,
                               double *distance, fp4_error *err);

#endif
