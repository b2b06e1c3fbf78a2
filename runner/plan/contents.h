/* Hashes of the data that a layer reads from files. Only one thread at a time may use HDF5, and
 * those calls here that read may use it. */
#ifndef FP4_RUNNER_PLAN_CONTENTS_H
#define FP4_RUNNER_PLAN_CONTENTS_H

#include "runner/plan/plan.h"

/* False if all its tensors are random. */
bool fp4_layer_reads_files(const fp4_layer_plan *layer);

/* Hashes a few short stretches of the layer's tensors, which tells most other data from them. */
fp4_status fp4_sample_inputs(const fp4_layer_plan *layer, uint64_t *sample, fp4_error *err);

/* Reads and hashes all of them. It returns FP4_STOPPED if the run is asked to stop meanwhile. */
fp4_status fp4_checksum_inputs(const fp4_layer_plan *layer, int threads, uint64_t *checksum,
                               fp4_error *err);

#endif
