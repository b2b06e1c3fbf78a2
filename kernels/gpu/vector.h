/* The unit that every GPU quantizer works in: neighbouring values of a row, held by one thread. */
#ifndef FP4_KERNELS_GPU_VECTOR_H
#define FP4_KERNELS_GPU_VECTOR_H

#include "kernels/gpu/runtime.h"
#include "quant/quick_encode.h"

template <int COUNT>
struct fp4_vector {
    static_assert(COUNT % 8 == 0, "a vector is whole 16-byte loads");
    uint32_t pairs[COUNT / 2]; /* bf16, the even one in the low half */

    /* From column `first`, a multiple of 8. What lies outside the matrix reads as zero. */
    FP4_DEVICE void load(const fp4_matrix &matrix, int64_t row, int64_t first)
    {
        const fp4_bf16 *from = matrix.values + row * matrix.stride + first;
        const int64_t left = row < matrix.rows ? matrix.k - first : 0;
        if (left >= COUNT && reinterpret_cast<uintptr_t>(from) % 16 == 0) {
#pragma unroll
            for (int i = 0; i < COUNT / 8; i++) {
                /* Not __ldg(), which the compiler may move in front of fp4_pdl_wait(). */
                const uint4 v = reinterpret_cast<const uint4 *>(from)[i];
                pairs[4 * i] = v.x, pairs[4 * i + 1] = v.y;
                pairs[4 * i + 2] = v.z, pairs[4 * i + 3] = v.w;
            }
        } else {
            load_edge(from, int(fp4_max(fp4_min(left, COUNT), 0)));
        }
    }

    FP4_DEVICE void load_edge(const fp4_bf16 *from, int count)
    {
#pragma unroll
        for (int i = 0; i < COUNT / 2; i++) pairs[i] = 0;
        if (count == 0) return;
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (i < count) pairs[i / 2] |= uint32_t(from[i]) << i % 2 * 16;
    }

    FP4_DEVICE float operator[](int i) const
    {
        return fp4_float(i % 2 ? pairs[i / 2] & 0xFFFF0000 : pairs[i / 2] << 16);
    }

    /* The largest magnitude, as bf16 bits, of the block of BLOCK values that the vector is in. Warp
     * mates hold the rest of a block that is longer than a vector, so all must call this. */
    template <int BLOCK>
    FP4_DEVICE uint32_t block_amax() const
    {
        static_assert(BLOCK % COUNT == 0, "a vector lies within one block");
        uint32_t both = 0;
#pragma unroll
        for (const uint32_t pair : pairs) both = larger_halves(both, pair & 0x7FFF7FFF);
        uint32_t amax = max(both >> 16, both & 0xFFFF);
#pragma unroll
        for (int mask = 1; mask < BLOCK / COUNT; mask *= 2)
            amax = max(amax, fp4_shuffle_xor(amax, mask));
        return amax;
    }

    static FP4_DEVICE uint32_t larger_halves(uint32_t a, uint32_t b)
    {
#ifdef __CUDA_ARCH__
        return __vmaxu2(a, b);
#elif defined(__HIP_DEVICE_COMPILE__)
        using halves = uint16_t __attribute__((ext_vector_type(2)));
        const halves larger =
            __builtin_elementwise_max(__builtin_bit_cast(halves, a), __builtin_bit_cast(halves, b));
        return __builtin_bit_cast(uint32_t, larger);
#else
        return (max(a, b) & 0xFFFF0000) | max(a & 0xFFFF, b & 0xFFFF);
#endif
    }
};

/* A vector after quantization. All of a warp must construct theirs together. */
template <fp4_format FORMAT, int COUNT>
struct fp4_quantized_vector {
    static constexpr int BLOCK = FORMAT == FP4_NVFP4 ? FP4_NVFP4_BLOCK : FP4_MXFP4_BLOCK;
    uint32_t scale;
    uint32_t words[COUNT / 8]; /* eight codes each, the first in the lowest nibble */

    FP4_DEVICE fp4_quantized_vector(const fp4_vector<COUNT> &vector, float tensor_scale)
    {
        const float amax = fp4_from_bf16(vector.template block_amax<BLOCK>());
        scale = fp4_block_scale(FORMAT, amax, tensor_scale);
        const float step = fp4_block_step(FORMAT, scale, tensor_scale);
        const bool quick = fp4_encodes_quickly(FORMAT, step);
        const float inverse = FORMAT == FP4_NVFP4 ? 1 / step : step;
#pragma unroll
        for (int w = 0; w < COUNT / 8; w++) {
            const uint32_t *four = vector.pairs + 4 * w;
            words[w] = quick ? fp4_encode_eight(FORMAT, four, step, inverse)
                             : encode_slowly(make_uint4(four[0], four[1], four[2], four[3]), step);
        }
    }

    FP4_DEVICE fp4_quantized_vector(const uint32_t *codes, uint32_t byte) : scale(byte)
    {
#pragma unroll
        for (int w = 0; w < COUNT / 8; w++) words[w] = codes[w];
    }

    /* From a converted matrix. What lies outside reads as zero. */
    FP4_DEVICE fp4_quantized_vector(const fp4_matrix &matrix, int64_t row, int64_t column)
    {
        const bool inside = row < matrix.rows && column < matrix.k;
        const int64_t block = row * fp4_row_blocks(FORMAT, matrix.k) + column / BLOCK;
        scale = inside ? matrix.scales[block] : 0;
#pragma unroll
        for (int i = 0; i < COUNT / 16; i++) {
            const int64_t at = block * (BLOCK / 16) + (column % BLOCK) / 16 + i;
            const uint2 pair =
                inside ? reinterpret_cast<const uint2 *>(matrix.codes)[at] : make_uint2(0, 0);
            words[2 * i] = pair.x, words[2 * i + 1] = pair.y;
        }
    }

    /* Out of line, since it is long and only tensors of extreme size need it. */
    static __device__ __noinline__ uint32_t encode_slowly(uint4 pairs, float step)
    {
        const fp4_vector<8> eight = {{pairs.x, pairs.y, pairs.z, pairs.w}};
        uint32_t word = 0;
#pragma unroll
        for (int i = 0; i < 8; i++) word |= fp4_encode(FORMAT, eight[i], step) << 4 * i;
        return word;
    }
};

/* The largest block maximum, and the least that is not zero. */
struct fp4_extremes {
    uint32_t largest = 0, negated_least = 0; /* so that both are maxima, and a zero never wins */

    FP4_DEVICE void add(uint32_t amax)
    {
        largest = max(largest, amax);
        negated_least = max(negated_least, -amax);
    }

    FP4_DEVICE void merge(fp4_extremes other)
    {
        largest = max(largest, other.largest);
        negated_least = max(negated_least, other.negated_least);
    }

    FP4_DEVICE void spread_over_warp()
    {
        largest = fp4_warp_max(largest);
        negated_least = fp4_warp_max(negated_least);
    }

    FP4_DEVICE fp4_range range() const { return fp4_row_range(largest, -negated_least); }
};

/* Over the `warps` neighbouring warps that share a row. If those are several, all of the block must
 * call it. */
FP4_DEVICE fp4_extremes fp4_extremes_of_row(fp4_extremes own, unsigned warps)
{
    __shared__ uint2 all[FP4_MOST_WARPS];
    const unsigned warp = threadIdx.x / FP4_WARP;
    own.spread_over_warp();
    if (warps == 1) return own;
    if (threadIdx.x % FP4_WARP == 0) all[warp] = make_uint2(own.largest, own.negated_least);
    __syncthreads();
    const uint2 other = all[(warp & -warps) + (threadIdx.x & (warps - 1))];
    __syncthreads();
    own.merge({other.x, other.y});
    own.spread_over_warp();
    return own;
}

/* The largest magnitude in one matrix, from the parts of its scan. All 32 lanes must call it. */
FP4_DEVICE float fp4_scanned_amax(const fp4_operand &operand, int index)
{
    const fp4_range *partials = operand.partials + index * operand.partial_count;
    uint32_t amax = 0;
#pragma unroll
    for (int first = 0; first < FP4_MOST_PARTIALS; first += FP4_WARP) {
        const int i = first + int(threadIdx.x % FP4_WARP);
        if (i < operand.partial_count) amax = max(amax, uint32_t{partials[i].amax});
    }
    return fp4_from_bf16(fp4_warp_max(amax));
}

#endif
