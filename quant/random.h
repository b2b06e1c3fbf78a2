/* Seeded random data. Each value depends on its key and index alone, so any thread, rank or
 * machine can make any part of a tensor. */
#ifndef FP4_QUANT_RANDOM_H
#define FP4_QUANT_RANDOM_H

#include "quant/number.h"

/* A key for `name` that is independent of `key` and of other names' keys. */
uint64_t fp4_random_key(uint64_t key, const char *name);

uint64_t fp4_random_bits(uint64_t key, uint64_t index);

/* Uniform on [0, 1). */
double fp4_random_uniform(uint64_t key, uint64_t index);

/* Elements first to first + count - 1 of an endless N(0,1) sequence. */
void fp4_random_normal(uint64_t key, int64_t first, int64_t count, fp4_bf16 *out);

/* Likewise, of rows of `k` values with tails like those of a model's activations: Student's t with
 * 4 degrees of freedom, channels of log-normal sizes, and one channel in 256 that is 16 times
 * larger. */
void fp4_random_tokens(uint64_t key, int64_t k, int64_t first, int64_t count, fp4_bf16 *out);

#endif
