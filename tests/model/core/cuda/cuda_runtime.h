/* What the stand-in runtime has for CUDA alone. */
#ifndef FP4_TESTS_MODEL_CORE_CUDA_RUNTIME_H
#define FP4_TESTS_MODEL_CORE_CUDA_RUNTIME_H

#include "tests/model/core/runtime.h"

using cudaDeviceProp = fp4_model::properties;
using cudaUUID_t = fp4_model::uuid;
#define cudaMallocHost cudaHostMalloc
#define cudaFreeHost cudaHostFree

template <class T> // NOLINTNEXTLINE(bugprone-reserved-identifier)
T __shfl_xor_sync(unsigned, T value, int mask)
{
    return fp4_model::shuffle(value, fp4_model::lane() ^ mask, 32);
}

// NOLINTBEGIN(bugprone-reserved-identifier)
inline int __dp4a(int a, int b, int sum)
{
    for (int i = 0; i < 32; i += 8) sum += int8_t(a >> i) * int8_t(b >> i);
    return sum;
}

inline unsigned __clusterRelativeBlockRank()
{
    return fp4_model::rank();
}

inline void *__cluster_map_shared_rank(const void *own, unsigned rank)
{
    return fp4_model::dynamic_shared(int(rank)) +
           (static_cast<const uint8_t *>(own) - fp4_model::dynamic_shared(fp4_model::rank()));
}
// NOLINTEND(bugprone-reserved-identifier)

#endif
