/* The checksum of tensors is the sum of their pieces' hashes, so that pieces may be read in any
 * order. `run` records it, and `export` recognizes a checkpoint's weights by it. */
#ifndef FP4_IO_TENSOR_HASH_H
#define FP4_IO_TENSOR_HASH_H

#include "io/source.h"

enum { FP4_HASHED_PIECE = 1 << 20 }; /* elements */

/* The hash of the piece that begins at element `first`. It depends on the tensor's `key`. */
uint64_t fp4_hash_piece(const fp4_tensor *tensor, int64_t first, const void *bytes, int64_t size);

/* The key of a weight from a file, by its setting and its {g}. It depends on no seed and no layer's
 * name, so that a result tells all that is needed to find it again. */
uint64_t fp4_weight_key(const char *setting, int group);

#endif
