#include "io/tensor_hash.h"

#include <xxhash.h>

/* The same hash on the CPU's widest vectors, which is several times faster. Not every build of
 * xxHash has it. */
XXH64_hash_t XXH3_64bits_dispatch(const void *input, size_t length) __attribute__((weak));

uint64_t fp4_hash_piece(const fp4_tensor *tensor, int64_t first, const void *bytes, int64_t size)
{
    const uint64_t hash = (XXH3_64bits_dispatch ? XXH3_64bits_dispatch : XXH3_64bits)(bytes, size);
    const uint64_t placed[] = {tensor->key, tensor->start + first, hash};
    return XXH3_64bits(placed, sizeof placed);
}

uint64_t fp4_weight_key(const char *setting, int group)
{
    return XXH3_64bits_withSeed(setting, strlen(setting), group);
}
