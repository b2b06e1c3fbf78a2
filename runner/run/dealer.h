/* The main thread of a run. Rank 0 deals layers out as ranks come free, largest first, and works
 * too. The others pass layers to their pipelines, and receipts back. */
#ifndef FP4_RUNNER_RUN_DEALER_H
#define FP4_RUNNER_RUN_DEALER_H

#include "runner/run/result_file.h"

/* All ranks call it. A failed item is told of in its row, and the rest go on. A failed disk or
 * device stops every rank, and is rank 0's status. So does a signal to any rank, which leaves rows
 * pending. */
fp4_status fp4_work_through(const fp4_agenda *agenda, const fp4_station *station,
                            fp4_result_file *file, fp4_error *err);

#endif
