/* A rank's three threads, which overlap reading, computing and writing.
 *
 *   layers --> load --> loaded --> compute --> outcomes --> write --> receipts
 *                ^------------------------ permits -----------'
 *
 * A layer takes a permit before it is read, which bounds the memory. One that is timed, or that is
 * large beside the device's memory, takes them all and runs alone. */
#ifndef FP4_RUNNER_RUN_PIPELINE_H
#define FP4_RUNNER_RUN_PIPELINE_H

#include "runner/run/receipt.h"
#include "runner/run/result_file.h"

enum { FP4_LAYERS_IN_FLIGHT = 3 };

typedef struct fp4_pipeline fp4_pipeline;

/* From now on only the pipeline may use HDF5 and the device. */
fp4_pipeline *fp4_pipeline_start(const fp4_agenda *agenda, const fp4_station *station,
                                 const fp4_result_file *file);

void fp4_pipeline_add(fp4_pipeline *pipeline, const fp4_layer *layer);

/* The next receipt, for free(); NULL if none has come within that time. */
fp4_receipt *fp4_pipeline_receipt(fp4_pipeline *pipeline, long microseconds);

/* Drops the work that has not begun. */
void fp4_pipeline_stop(fp4_pipeline *pipeline);

/* After a stop: waits for the next receipt, and at the end frees the pipeline and gives NULL. */
fp4_receipt *fp4_pipeline_drain(fp4_pipeline *pipeline);

#endif
