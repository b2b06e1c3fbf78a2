/* A layer that is too large for memory, run in pieces: a group at a time, and of each some rows of
 * its weights by some rows of its input. K is never cut, so a piece has whole sums. Each pair of
 * pieces is a layer of libfp4run.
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

/* In place of fp4_run_whole(). */
fp4_status fp4_run_in_pieces(fp4_pass *pass, fp4_error *err);

/* One of its GEMMs, into pass->rows on the host. */
fp4_status fp4_chunked_gemm(fp4_pass *pass, int gemm, fp4_type type, fp4_error *err);

#endif
