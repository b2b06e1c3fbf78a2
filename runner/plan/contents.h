/* Hashes of the data that a layer reads from files. Only one thread at a time may use HDF5, and
 * those calls here that read may use it. */
#ifndef FP4_RUNNER_PLAN_CONTENTS_H
#define FP4_RUNNER_PLAN_CONTENTS_H

#include "io/result/tables.h"
#include "io/tensor_hash.h"
#include "runner/plan/plan.h"

/* False if all its tensors are random. */
bool fp4_layer_reads_files(const fp4_layer_plan *layer);

/* Hashes a few short stretches of the layer's tensors, which tells most other data from them. */
fp4_status fp4_sample_inputs(const fp4_layer_plan *layer, uint64_t *sample, fp4_error *err);

/* Reads and hashes all of them. It returns FP4_STOPPED if the run is asked to stop meanwhile. */
fp4_status fp4_checksum_inputs(const fp4_layer_plan *layer, int threads, uint64_t *checksum,
                               fp4_error *err);

/* --- For the loader, which hashes the values while they are in the cache anyway. */

/* The share of the checksum of what a source's read() gave. `first` is a multiple of
 * FP4_HASHED_PIECE, and so is `count` unless the tensor ends there. Shares are added in any order.
 */
uint64_t fp4_hash_values(const fp4_tensor *tensor, int64_t first, int64_t count,
                         const fp4_bf16 *values);

typedef struct {
    uint64_t checksum, sample;
    uint64_t weights; /* their share of the checksum, if the layer saves them; otherwise 0 */
} fp4_input_hashes;

/* Completes the hashes of a layer that has been read. With `loaded`, hashes->checksum already has
 * the shares of all its tensors up to FP4_CALIBRATION; otherwise it is 0, and they are read for it.
 */
fp4_status fp4_finish_hashes(const fp4_layer_plan *layer, bool loaded, int threads,
                             fp4_input_hashes *hashes, fp4_error *err);

void fp4_row_set_hashes(fp4_result_row *row, const fp4_input_hashes *hashes);

/* Call it after the last read, with the status so far. It returns FP4_ERR_INPUT if one of the
 * layer's files has changed since the job was planned, which also explains a failed read. */
fp4_status fp4_check_layer_files(const fp4_layer_plan *layer, fp4_status status, fp4_error *err);

#endif
