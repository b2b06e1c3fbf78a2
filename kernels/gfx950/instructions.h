/* gfx950's special instructions. Sections are those of AMD's CDNA4 instruction set architecture.
 *
 * NATIVE code is for gfx950, and the rest for gfx942. HIP wants every kernel in the code of every
 * target, so for other targets these are empty, and a kernel has no body unless IS_TARGET. */
#ifndef FP4_KERNELS_GFX950_INSTRUCTIONS_H
#define FP4_KERNELS_GFX950_INSTRUCTIONS_H

#include "kernels/gfx950/layout.h"
#include "kernels/gpu/hip/mfma.h"

namespace gfx950
{

#if defined(__gfx950__) || defined(FP4_MODEL)
#define FP4_ON_GFX950(...) __VA_ARGS__
#else
#define FP4_ON_GFX950(...)
#endif
#if defined(__gfx942__) || defined(FP4_MODEL)
#define FP4_ON_GFX942(...) __VA_ARGS__
#else
#define FP4_ON_GFX942(...)
#endif
#if defined(__gfx950__) || defined(__gfx942__) || defined(FP4_MODEL)
#define FP4_ON_BOTH(...) __VA_ARGS__
#else
#define FP4_ON_BOTH(...)
#endif

template <bool NATIVE>
constexpr bool IS_TARGET = FP4_ON_GFX950(NATIVE ||) FP4_ON_GFX942(!NATIVE ||) false;

FP4_DEVICE int lane()
{
    return int(threadIdx.x % FP4_WAVE);
}

/* The first lane's value, which the compiler then knows to be the whole wave's. */
FP4_DEVICE int uniform(int value)
{
    FP4_ON_BOTH(value = __builtin_amdgcn_readfirstlane(value);)
    return value;
}

FP4_DEVICE int wave()
{
    return uniform(int(threadIdx.x / FP4_WAVE));
}

/* v_cvt_scalef32_pk_fp4_bf16 (12.11): sets a byte of `word` to the codes of a pair of bf16 under an
 * E8M0 scale. Ties go to even, and magnitudes saturate at 6. */
template <int BYTE>
FP4_DEVICE void encode_pair(uint32_t &word, uint32_t pair, uint32_t scale)
{
    FP4_ON_GFX950(word = __builtin_amdgcn_cvt_scalef32_pk_fp4_bf16(
                      word, __builtin_bit_cast(fp4_bf16x2, pair), fp4_float(scale << 23), BYTE);)
}

/* Section 7.3 wants a gap between two conversions into one register, and compilers leave none. */
FP4_DEVICE void leave_gap(uint32_t (&words)[4])
{
#ifdef __gfx950__
    asm("s_nop 0" : "+v"(words[0]), "+v"(words[1]), "+v"(words[2]), "+v"(words[3]));
#endif
}

/* Keeps the compiler from putting off any load before this place until its value is needed. */
FP4_DEVICE void hold(fp4_u32x4 (&loaded)[4])
{
#ifdef __HIP_DEVICE_COMPILE__
    asm volatile(""
                 : "+v"(loaded[0]), "+v"(loaded[1]), "+v"(loaded[2]), "+v"(loaded[3])
                 :
                 : "memory");
#endif
}

/* v_mfma_scale_f32_16x16x128_f8f6f4 (7.1.4, 7.2.1): sums += a * b^T, for two fragments whose scales
 * are the given bytes of each lane's words. Lane 16 q + r has rows 4 q to 4 q + 3 of a by row r of
 * b. The whole wave must call it. The instruction could select those bytes, but clang 20 drops the
 * selection (llvm/llvm-project#140183), so they are shifted down. */
template <int A_BYTE, int B_BYTE>
FP4_DEVICE void multiply_fragments(fp4_f32x4 &sums, fp4_u32x4 a, uint32_t a_scales, fp4_u32x4 b,
                                   uint32_t b_scales)
{
    [[maybe_unused]] constexpr int E2M1 = 4; /* 7.1.5; it leaves the upper four words unread */
    [[maybe_unused]] const fp4_i32x8 wide_a = {int(a[0]), int(a[1]), int(a[2]), int(a[3])},
                                     wide_b = {int(b[0]), int(b[1]), int(b[2]), int(b[3])};
    FP4_ON_GFX950(sums = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
                      wide_a, wide_b, sums, E2M1, E2M1, 0, a_scales >> 8 * A_BYTE, 0,
                      b_scales >> 8 * B_BYTE);)
}

/* v_perm_b32 (12.11): four of the bytes of high:low, each by its number in a byte of `which`. */
FP4_DEVICE uint32_t pick_bytes(uint32_t high, uint32_t low, uint32_t which)
{
    FP4_ON_GFX942(low = __builtin_amdgcn_perm(high, low, which);)
    return low;
}

FP4_DEVICE void multiply_bf16(fp4_f32x4 &sums, fp4_u32x2 a, fp4_u32x2 b)
{
    FP4_ON_GFX942(fp4_mfma_bf16(sums, a, b);)
}

/* global_load_lds_dword (10.3): starts to copy a word for each lane, from[lane] to to[lane] in LDS.
 * Both pointers must be the same in the whole wave, and OFFSET is added to both. */
template <int OFFSET = 0>
FP4_DEVICE void start_copy(uint32_t *to, const uint32_t *from)
{
    FP4_ON_BOTH(
        __builtin_amdgcn_global_load_lds(FP4_GLOBAL(from + lane()), FP4_LDS(to), 4, OFFSET, 0);)
}

/* The same for 16 bytes each, which only gfx950 has as one instruction. */
template <bool NATIVE>
FP4_DEVICE void start_copy(fp4_u32x4 *to, const fp4_u32x4 *from)
{
    if constexpr (NATIVE) {
        FP4_ON_GFX950(
            __builtin_amdgcn_global_load_lds(FP4_GLOBAL(from + lane()), FP4_LDS(to), 16, 0, 0);)
    } else {
        auto *words = reinterpret_cast<uint32_t *>(to);
        const auto *source = reinterpret_cast<const uint32_t *>(from);
        start_copy<0>(words, source), start_copy<256>(words, source);
        start_copy<512>(words, source), start_copy<768>(words, source);
    }
}

/* s_waitcnt vmcnt(0) (4.4): waits for this wave's copies. Other waves need a barrier as well. */
FP4_DEVICE void finish_copies()
{
    FP4_ON_BOTH(__builtin_amdgcn_s_waitcnt(0x0F70);) /* the other two counts at their most */
}

/* A load with the nt bit (9.1.10.2), for what is read once. */
template <class T>
FP4_DEVICE T load_once(const T *address)
{
    return __builtin_nontemporal_load(address);
}

} // namespace gfx950

#endif
