/* Shares a result file among the ranks of one run, and keeps other runs out. */
#ifndef FP4_RUNNER_RECORD_JOIN_H
#define FP4_RUNNER_RECORD_JOIN_H

#include "runner/record/result_file.h"

/* Opens `name`, which is the file's path or another link to it, as the file's `fd`. */
fp4_status fp4_open_for_writing(fp4_result_file *file, const char *name, fp4_error *err);

/* Collective. The other ranks get rank 0's actions and offsets, and open the file. */
fp4_status fp4_join_ranks(fp4_result_file *file, const fp4_rank_context *rank_ctx, fp4_error *err);

/* Takes the lock of the result at `path`, and removes the temporary names that a killed run has
 * left beside it. The caller releases the lock whatever the status. */
fp4_status fp4_take_result(fp4_lock *lock, const char *path, fp4_error *err);

#endif
