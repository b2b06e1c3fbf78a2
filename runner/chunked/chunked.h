/* A layer that is too large for memory, run in pieces: a group at a time, and of each some rows of
 * its weights by some rows of its input. K is never cut, so a piece has whole sums.
 *
 * A first sweep takes every matrix's maximum, so that a piece is quantized to the bytes that it
 * would have in the whole. The layer and its passes look as others do, but their operands have no
 * values, and what they make is on the host, in a mapped tempfile. */
#ifndef FP4_RUNNER_CHUNKED_CHUNKED_H
#define FP4_RUNNER_CHUNKED_CHUNKED_H

#include "runner/chunked/piece.h"
#include "runner/run/pass.h"

/* In place of fp4_load_layer(). It uses HDF5, and so do the calls below. */
fp4_loaded *fp4_chunked_load(const fp4_device *device, const fp4_layer_plan *layer,
                             const fp4_chunking *chunking);

/* A matrix of the operand that begins with that role's. */
fp4_matrix_reader fp4_chunked_reader(const fp4_layer_plan *layer, const fp4_operand *operand,
                                     fp4_role role, int index);

/* Fills in the operand's `ranges` with its maxima after that rotation, and refuses NaN and Inf. */
fp4_status fp4_chunked_find_maxima(const fp4_loaded *loaded, fp4_operand *operand, fp4_role role,
                                   int hadamard, fp4_error *err);

/* Does that for all of the layer's operands. */
fp4_status fp4_chunked_find_all_maxima(fp4_loaded *loaded, int hadamard, fp4_error *err);

/* In place of fp4_pass_run(). It leaves the sums that the error metrics need in pass->sums. */
fp4_status fp4_chunked_pass(fp4_pass *pass, fp4_type type, fp4_error *err);

/* One product, into `output` on the host. */
fp4_status fp4_chunked_gemm(fp4_pass *pass, int gemm, const fp4_conversion *inputs, fp4_type type,
                            char *output, fp4_error *err);

#endif
