/* What CUDA and HIP add to C++, as far as the kernels use it. */
#ifndef FP4_TESTS_MODEL_CORE_LANGUAGE_H
#define FP4_TESTS_MODEL_CORE_LANGUAGE_H

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tests/model/core/model.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __constant__ const
#define __maxnreg__(count)
#define __shared__ static
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx fp4_model::thread_index()
#define blockIdx fp4_model::block_index()
#define blockDim fp4_model::block_size()
#define gridDim fp4_model::grid_size()

struct dim3 : fp4_model::index3 {
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : index3{x, y, z} {}
};

struct alignas(8) uint2 {
    unsigned x, y;
};

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

struct alignas(8) float2 {
    float x, y;
};

struct alignas(16) float4 {
    float x, y, z, w;
};

// clang-format off
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T __ldg(const T *address) { return *address; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(uint64_t bits) { return __builtin_popcountll(bits); }
inline void __syncthreads() { fp4_model::barrier(); }
inline void __threadfence() {} /* clusters run one at a time */
// clang-format on

unsigned atomicMax(unsigned *address, unsigned value);
unsigned atomicAdd(unsigned *address, unsigned value);
unsigned atomicOr(unsigned *address, unsigned value);

namespace fp4_model
{

/* Among the caller's 32 lanes. */
uint32_t ballot(bool yes);

/* The `bits` of lane `source` among the caller's `width`. */
uint64_t shuffle_bits(uint64_t bits, int source, int width);

template <class T>
T shuffle(T value, int source, int width)
{
    static_assert(sizeof value == 4 || sizeof value == 8);
    using word = std::conditional_t<sizeof value == 4, uint32_t, uint64_t>;
    return __builtin_bit_cast(T,
                              word(shuffle_bits(__builtin_bit_cast(word, value), source, width)));
}

} // namespace fp4_model
// NOLINTEND(bugprone-reserved-identifier)

#endif
