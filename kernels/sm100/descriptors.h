/* The bit fields that tell tcgen05 instructions about their operands (PTX ISA, "Matrix
 * Descriptors" and "Tensor Memory"). */
#ifndef FP4_KERNELS_SM100_DESCRIPTORS_H
#define FP4_KERNELS_SM100_DESCRIPTORS_H

#include "kernels/blackwell/layout.h"

/* A matrix in shared memory whose groups of 8 rows lie `stride` bytes apart. Adding 1 moves
 * it by 16 bytes, which is 32 of K. */
FP4_HOST_DEVICE uint64_t fp4_sm100_matrix_descriptor(uint32_t at, uint64_t stride)
{
    const uint64_t version = 1ULL << 46;
    return (at & 0x3FFFF) >> 4 | stride >> 4 << 32 | version;
}

/* Lines of codes, with the 128-byte swizzle. */
FP4_HOST_DEVICE uint64_t fp4_sm100_codes_descriptor(uint32_t at)
{
    const uint64_t swizzle_128 = 2ULL << 61, leading_offset = 1ULL << 16;
    return fp4_sm100_matrix_descriptor(at, 8 * FP4_BW_LINE_BYTES) | swizzle_128 | leading_offset;
}

/* An atom of scales, read as 32 rows of 16 bytes. */
FP4_HOST_DEVICE uint64_t fp4_sm100_atom_descriptor(uint32_t at)
{
    return fp4_sm100_matrix_descriptor(at, 8 * 16);
}

/* A product of 128 rows, or a pair's 256, by `width`, in E2M1, whose scales begin at `byte` of
 * their columns. */
FP4_HOST_DEVICE uint32_t fp4_sm100_instruction(fp4_format format, bool paired, uint32_t width,
                                               uint32_t byte)
{
    const uint32_t e2m1 = 1U << 7 | 1U << 10, rows = (paired ? 2U : 1U) << 27;
    const uint32_t e8m0 = format == FP4_MXFP4 ? 1U << 23 : 0;
    return e2m1 | rows | width >> 3 << 17 | e8m0 | byte << 29 | byte << 4;
}

FP4_HOST_DEVICE uint32_t fp4_sm100_tensor_address(uint32_t lane, uint32_t column)
{
    return lane << 16 | column;
}

#endif
