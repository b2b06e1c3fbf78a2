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

#endif
