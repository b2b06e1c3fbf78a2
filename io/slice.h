/* A stretch of a tensor as a tensor of its own, which reads nothing else. */
#ifndef FP4_IO_SLICE_H
#define FP4_IO_SLICE_H

#include "io/arena.h"
#include "io/source.h"

/* The elements from `start` on, as a matrix of shape `dims`. Of a quantized tensor that must be one
 * of its matrices. The slice lasts as long as `whole` and the arena. */
fp4_tensor fp4_slice_of(const fp4_tensor *whole, int64_t start, fp4_dims dims, fp4_arena *arena);

/* For messages: the index in the stored tensor, also of an element of a slice. */
fp4_dims fp4_index_in_file(const fp4_tensor *tensor, fp4_dims index);

/* A tensor of zeros, which is in no file. */
fp4_tensor fp4_zeros(fp4_dims dims);

#endif
