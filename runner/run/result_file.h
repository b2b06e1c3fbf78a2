/* The result file of a run: built whole by rank 0, then open on every rank for plain writes. */
#ifndef FP4_RUNNER_RUN_RESULT_FILE_H
#define FP4_RUNNER_RUN_RESULT_FILE_H

#include "io/file.h"
#include "runner/plan/agenda.h"
#include "runner/run/station.h"

typedef struct {
    char *path; /* with links followed */
    int fd;
    int64_t ranks_offset;
    int64_t *first_dataset; /* for each item, where its datasets begin in `offsets` */
    int64_t *offsets;
    bool *wanted; /* for each item, whether this run is to do it */
    int64_t wanted_count;

    /* On rank 0 only. */
    fp4_row *rows;
    int64_t rows_offset;
    bool is_whole; /* as an earlier run left it */
    fp4_lock lock;
} fp4_result_file;

/* FP4_ERR_INPUT unless the job's output is new, or an earlier result. It changes nothing. */
fp4_status fp4_result_file_check(const fp4_agenda *agenda, fp4_error *err);

/* All ranks call it, and get the same status. Unless `fresh`, an earlier result's finished items
 * are kept. If that is all of them, the file is left as it is. Close it either way. */
fp4_status fp4_result_file_create(fp4_result_file *file, const fp4_agenda *agenda,
                                  const fp4_station *station, const char *command, bool fresh,
                                  fp4_error *err);

void fp4_result_file_close(fp4_result_file *file);

/* The first of a layer's recipes from `recipe` on that this run is to do; -1 if there is none. */
int fp4_next_wanted(const fp4_result_file *file, const fp4_layer *layer, int recipe);

#endif
