/* The matrix core and the FP4 conversion, from the "AMD Instinct CDNA4 Instruction Set
 * Architecture", whose sections are named. Nothing here comes from quant/ or from the kernels.
 *
 * The specification does not say how a sum is rounded within one instruction. Here it is formed in
 * float64 and rounded once, to nearest. */
#include <bit>
#include <hip/hip_runtime.h>

using namespace fp4_model;

namespace
{

constexpr int SIDE = 16, LANES = 64;
constexpr float E2M1[16] = {0,   .5,  1,  1.5,  2,  3,  4,  6,
                            -0., -.5, -1, -1.5, -2, -3, -4, -6}; /* 7.3 */

using f64x4 = double __attribute__((vector_size(32)));
using f32x8 = float __attribute__((vector_size(32)));
using results = double[SIDE][SIDE];

struct operands {
    std::array<uint8_t, 16> a, b;
    f32x4 d;
    double a_scale, b_scale;
};

operands &of(void *const *lanes, int lane)
{
    return *static_cast<operands *>(lanes[lane]);
}

bool is(const char *architecture)
{
    return memcmp(installed.architecture, architecture, strlen(architecture)) == 0;
}

/* 7.1.4.1: A[i][k] is item k % K_L of lane i + 16 (k / K_L), and B[k][j] of lane j + 16 (k / K_L).
 * This gives the products over the K_L values of k that the 16 lanes from `lanes` hold. */
template <class Vector, int K_L, class Sum, class Item>
void multiply(void *const *lanes, Item item, Sum (&dots)[SIDE][SIDE])
{
    constexpr int PARTS = SIDE * sizeof(Sum) / sizeof(Vector), ROWS = 8 / PARTS;
    alignas(Vector) Sum a[SIDE][K_L], b[K_L][SIDE];
    for (int lane = 0; lane < SIDE; lane++)
#pragma GCC unroll 32
        for (int k = 0; k < K_L; k++) {
            a[lane][k] = item(of(lanes, lane).a.data(), k);
            b[k][lane] = item(of(lanes, lane).b.data(), k);
        }
    for (int i = 0; i < SIDE; i += ROWS) {
        Vector sums[ROWS * PARTS] = {};
        for (int k = 0; k < K_L; k++)
#pragma GCC unroll 8
            for (int v = 0; v < ROWS * PARTS; v++)
                sums[v] += a[i + v / PARTS][k] * reinterpret_cast<const Vector *>(b[k])[v % PARTS];
        memcpy(dots[i], sums, sizeof sums);
    }
}

/* The MI200 takes a subnormal operand or result of a 16-bit MFMA for zero: MIOpen's manual, "MI200
 * matrix fused multiply-add (MFMA) behavior specifics". Later devices do not (7.4). */
template <bool FLUSH>
float flushed(float x)
{
    return FLUSH && std::fabs(x) < 0x1p-126f ? 0 : x;
}

/* 7.1.4.2: D[i][j] is item i % 4 of lane j + 16 (i / 4). */
template <bool FLUSH>
void accumulate(void *const *lanes, const results &d)
{
    for (int lane = 0; lane < LANES; lane++) {
        const int i = lane / SIDE * 4, j = lane % SIDE;
        f32x4 &sums = of(lanes, lane).d;
        const f64x4 added = {d[i][j], d[i + 1][j], d[i + 2][j], d[i + 3][j]};
        sums = __builtin_convertvector(__builtin_convertvector(sums, f64x4) + added, f32x4);
        for (int item = 0; FLUSH && item < 4; item++) sums[item] = flushed<FLUSH>(sums[item]);
    }
}

/* 7.1.4: items fill the registers from the lowest bits of the first. */
template <bool FLUSH>
void execute_bf16(void *const *lanes)
{
    const auto item = [](const uint8_t *bytes, int k) {
        return flushed<FLUSH>(
            std::bit_cast<float>(reinterpret_cast<const uint16_t *>(bytes)[k] << 16));
    };
    results d = {}, dots;
    for (int first = 0; first < LANES; first += SIDE) {
        multiply<f64x4, 4>(lanes + first, item, dots);
        for (int i = 0; i < SIDE; i++)
            for (int j = 0; j < SIDE; j++) d[i][j] += dots[i][j];
    }
    accumulate<FLUSH>(lanes, d);
}

/* 7.2.1: the scale of a row's block of 32 is in the lane that holds the block. A block's sum of
 * E2M1 products is exact in float. */
void execute_fp4(void *const *lanes)
{
    const auto item = [](const uint8_t *bytes, int k) {
        return E2M1[bytes[k / 2] >> k % 2 * 4 & 15];
    };
    results d = {};
    for (int first = 0; first < LANES; first += SIDE) {
        float dots[SIDE][SIDE];
        double b_scales[SIDE];
        multiply<f32x8, 32>(lanes + first, item, dots);
        for (int j = 0; j < SIDE; j++) b_scales[j] = of(lanes, first + j).b_scale;
        for (int i = 0; i < SIDE; i++) {
            const double a_scale = of(lanes, first + i).a_scale;
            for (int j = 0; j < SIDE; j++) d[i][j] += dots[i][j] * a_scale * b_scales[j];
        }
    }
    accumulate<false>(lanes, d);
}

/* 7.2: an exponent with a bias of 127, or NaN. */
double from_e8m0(uint32_t byte)
{
    return byte == 0xFF ? NAN : std::bit_cast<double>(uint64_t{byte - 127 + 1023} << 52);
}

/* 7.3 and 12.11: to nearest, ties to even, saturating, and keeping the sign. */
uint32_t to_e2m1(uint32_t bf16, uint32_t exponent)
{
    if ((bf16 & 0x7F80) == 0 && (bf16 & 0x7F) != 0 && exponent < 3)
        fault("unspecified: the FP4 code of a subnormal bf16 under scale %u", exponent);
    if (exponent == 0xFF) fault("not modelled: a conversion under a scale of NaN");
    const double x = std::fabs(std::bit_cast<float>(bf16 << 16) * from_e8m0(254 - exponent));
    uint32_t code = 0;
#pragma GCC unroll 7
    for (int above = 1; above < 8; above++) {
        const double middle = (E2M1[above - 1] + E2M1[above]) / 2;
        code += above % 2 ? x > middle : x >= middle;
    }
    return code | (bf16 >> 12 & 8);
}

} // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
f32x4 __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(const i32x8 &a, const i32x8 &b, f32x4 c,
                                                       int a_format, int b_format, int a_byte,
                                                       uint32_t a_scales, int b_byte,
                                                       uint32_t b_scales)
{
    if (!is("gfx950")) fault("illegal instruction: a scaled MFMA on %s", installed.architecture);
    if (a_format != 4 || b_format != 4) fault("not modelled: a format other than E2M1 (7.1.5)");
    operands own = {.d = c,
                    .a_scale = from_e8m0(a_scales >> 8 * a_byte & 0xFF), /* 7.2.1: OPSEL */
                    .b_scale = from_e8m0(b_scales >> 8 * b_byte & 0xFF)};
    memcpy(own.a.data(), &a, own.a.size());
    memcpy(own.b.data(), &b, own.b.size());
    collective("a scaled MFMA", LANES, &own, execute_fp4);
    return own.d;
}

f32x4 __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(i16x4 a, i16x4 b, f32x4 c, int cbsz, int abid,
                                                int blgp)
{
    if (cbsz || abid || blgp) fault("not modelled: broadcasts (7.1.6)");
    operands own = {.d = c};
    memcpy(own.a.data(), &a, sizeof a);
    memcpy(own.b.data(), &b, sizeof b);
    collective("an MFMA", LANES, &own, is("gfx90a") ? execute_bf16<true> : execute_bf16<false>);
    return own.d;
}

/* 12.11, V_PERM_B32. */
uint32_t __builtin_amdgcn_perm(uint32_t high, uint32_t low, uint32_t which)
{
    if (which & 0xF8F8F8F8) fault("not modelled: a byte that is a constant or a sign");
    const uint64_t both = uint64_t{high} << 32 | low;
    uint32_t picked = 0;
    for (int i = 0; i < 32; i += 8) picked |= uint32_t(both >> 8 * (which >> i & 7) & 0xFF) << i;
    return picked;
}

uint32_t __builtin_amdgcn_cvt_scalef32_pk_fp4_bf16(uint32_t old, uint32_t pair, float scale,
                                                   int byte)
{
    const uint32_t exponent = std::bit_cast<uint32_t>(scale) >> 23 & 0xFF;
    const uint32_t codes = to_e2m1(pair & 0xFFFF, exponent) | to_e2m1(pair >> 16, exponent) << 4;
    return (old & ~(0xFFU << 8 * byte)) | codes << 8 * byte;
}
// NOLINTEND(bugprone-reserved-identifier)
