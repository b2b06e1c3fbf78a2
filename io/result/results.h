/* Reads a result file's rows, also while a run is writing them. */
#ifndef FP4_IO_RESULT_RESULTS_H
#define FP4_IO_RESULT_RESULTS_H

#include "io/result/manifest.h"
#include "io/result/reader.h"

/* An item's table under /groups. A layer that is not grouped has a count of 0, and an item that is
 * not done has no rows. */
typedef struct {
    fp4_group_row *rows;
    int64_t count;
} fp4_groups;

/* An item's trace under /timings, which only a run with a `duration` has. */
typedef struct {
    fp4_trace_row *rows;
    int64_t count;
} fp4_trace;

/* The tables under /timings of an item whose experts were spread over ranks. */
typedef struct {
    fp4_share_row *rows;
    int64_t count;
    int64_t *traffic; /* [count][count] */
} fp4_shares;

typedef struct {
    fp4_result_row *rows;
    fp4_groups *groups; /* one for each row; all empty unless they were asked for */
    fp4_trace *traces;  /* as `groups` */
    fp4_shares *shares; /* likewise */
    int64_t count;
    fp4_manifest manifest;
    fp4_result_reader reader; /* the file, which stays open */
} fp4_results;

/* Reads the rows, the manifest and, with `with_groups`, the other tables. All come from one
 * open file, even if a new run replaces it meanwhile. Fields are matched by name, and those that
 * the file lacks read as absent. A row that is only partly written reads as pending. The caller
 * frees `results` whatever the status. */
fp4_status fp4_results_load(const char *path, bool with_groups, fp4_results *results,
                            fp4_error *err);
void fp4_results_free(fp4_results *results);

/* FP4_ERR_INPUT unless the file is a result of a format that can be read. It reads no rows. */
fp4_status fp4_results_check(const char *path, fp4_error *err);

/* Adds the rows of /ranks to an array, which may be NULL at first and which the caller frees. */
void fp4_results_append_ranks(const fp4_results *results, fp4_rank_row **ranks, int64_t *count);

/* A sorted index for finding rows by layer, recipe, kernel and replica. It points into the rows. */
typedef struct {
    const fp4_result_row **sorted; /* the caller frees it */
    int64_t count;
} fp4_row_index;

fp4_row_index fp4_index_rows(const fp4_result_row *rows, int64_t count);

/* Finds the row with the same layer, recipe, requested kernel and replica as `like`, or NULL. */
const fp4_result_row *fp4_find_row(const fp4_row_index *index, const fp4_result_row *like);

/* The part of the index that has one layer's rows. It is not to be freed. */
fp4_row_index fp4_rows_of_layer(const fp4_row_index *index, const char *layer);

/* --- Checks the tensors that a finished row saved. */

/* Returns FP4_ERR_INPUT if a saved tensor is missing or does not match the row's checksum. Adds the
 * number of bytes that it read to *bytes. */
fp4_status fp4_verify_row(const fp4_result_reader *reader, const fp4_result_row *row, double *bytes,
                          fp4_error *err);

/* Measures ||a - b|| / ||a|| between the row's outputs in two result files. The distance is
 * infinite if their shapes differ, and NaN if one was not saved. */
fp4_status fp4_output_distance(const fp4_result_reader *const readers[2], const fp4_result_row *row,
                               double *distance, fp4_error *err);

#endif
