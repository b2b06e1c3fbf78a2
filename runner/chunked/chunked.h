/* A layer that is too large for memory, run in pieces: a group at a time, and of each some rows of
 * its weights by some rows of its input. K is never cut, so a piece has whole sums.
 *
 * A first sweep takes every matrix's maximum, so that a piece is quantized to the bytes that it
 * would have in the whole. The layer and its passes look as others do, but their operands have no
 * values, and what they make is on the host, in a spool. */
#ifndef FP4_RUNNER_CHUNKED_CHUNKED_H
#define FP4_RUNNER_CHUNKED_CHUNKED_H

#include "runner/chunked/piece.h"
#include "runner/run/pass.h"

/* In place of fp4_load_layer(). It uses HDF5, and so do the calls below. */
fp4_loaded *fp4_stream_layer(const fp4_device *device, const fp4_layer *layer,
                             const fp4_stream *how);

/* A matrix of the operand that begins with that role's. */
fp4_sheet fp4_stream_sheet(const fp4_layer *layer, const fp4_operand *operand, fp4_role role,
                           int index);

/* Fills in the operand's `ranges` with its maxima after that rotation, and refuses NaN and Inf. */
fp4_status fp4_stream_survey(const fp4_loaded *loaded, fp4_operand *operand, fp4_role role,
                             int hadamard, fp4_error *err);

/* Does that for all of the layer's operands. */
fp4_status fp4_stream_survey_all(fp4_loaded *loaded, int hadamard, fp4_error *err);

/* In place of fp4_pass_run(). It leaves the sums that the error figures need in pass->sums. */
fp4_status fp4_stream_pass(fp4_pass *pass, fp4_type type, fp4_error *err);

/* One product, into `output` on the host. */
fp4_status fp4_stream_stage(fp4_pass *pass, int stage, const fp4_conversion *inputs, fp4_type type,
                            char *output, fp4_error *err);

#endif
