/* tcgen05.cp and block-scaled tcgen05.mma, and the conversion to E2M1. Nothing here uses the
 * product's own number formats or descriptors. */
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "tests/model/sm100/tensor_memory.h"

namespace fp4_model::sm100
{

namespace
{

constexpr int K = 64, PIECE = 16, MOST_SCALES = 4;
constexpr std::array<float, 16> E2M1 = {0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                        -0.0f, -0.5, -1, -1.5, -2, -3, -4, -6};

constexpr uint32_t field(uint64_t bits, int first, int last)
{
    return uint32_t(bits >> first & ((uint64_t{2} << (last - first)) - 1));
}

/* Table "Instruction descriptor format for .kind::mxf4 and .kind::mxf4nvf4". */
struct instruction {
    int n, a_byte, b_byte;
    bool e8m0;

    instruction(uint32_t bits, int block, bool paired)
        : n(int(field(bits, 17, 22)) * 8), a_byte(int(field(bits, 29, 30))),
          b_byte(int(field(bits, 4, 5))), e8m0(field(bits, 23, 23))
    {
        constexpr uint32_t RESERVED_OR_UNMODELLED = 0x8701F04F; /* sparse, negated, K of 96 */
        const int blocks = K / block;
        if (bits & RESERVED_OR_UNMODELLED || field(bits, 7, 9) != 1 || field(bits, 10, 11) != 1 ||
            field(bits, 27, 28) != (paired ? 2 : 1) || n < 8 || (paired && n % 16) || n > 256 ||
            a_byte % blocks || b_byte % blocks || (block == 32 && !e8m0))
            fault("a bad instruction descriptor: %#x", bits);
    }
};

const uint8_t *read_piece(int block, uint64_t descriptor, int row, int byte)
{
    return shared(in_block(block, operand_address(descriptor, row, byte)), PIECE, access::read,
                  PIECE);
}

/* Value k of the row goes to values[k * stride]. */
void read_row(int block, uint64_t descriptor, int row, float *values, ptrdiff_t stride)
{
    for (int byte = 0; byte < K / 2; byte += PIECE) {
        const uint8_t *piece = read_piece(block, descriptor, row, byte);
        for (int i = 0; i < PIECE; i++, values += 2 * stride) {
            values[0] = E2M1[piece[i] & 15];
            values[stride] = E2M1[piece[i] >> 4];
        }
    }
}

/* All four quarters hold the same scales, since only copy_atom() writes any. */
std::array<double, MOST_SCALES> read_scales(int block, bool e8m0, scale_place first, int count)
{
    const uint32_t word = read_column(block, first.column, content::scales)[first.lane];
    std::array<double, MOST_SCALES> scales = {};
    for (int i = 0; i < count; i++)
        scales[i] = from_scale(e8m0, word >> 8 * (first.byte + i) & 0xFF);
    return scales;
}

struct a_operand {
    float values[K][LANES];
    double scales[MOST_SCALES][LANES];
};

void multiply_column(int rank, const product &what, const instruction &how, const a_operand &a,
                     int n)
{
    const int blocks = K / what.block;
    const auto scales =
        read_scales(rank, how.e8m0, place_of_scale(what.b_scales, how.b_byte, n, 0), blocks);
    const auto [half, row] = place_in_pair(n, how.n);
    float b[K];
    double sums[LANES] = {};
    read_row(what.paired ? rank / 2 * 2 + half : rank, what.b, what.paired ? row : n, b, 1);
    if (what.add) {
        const column &before = read_column(rank, what.sums + n, content::sums);
        for (int m = 0; m < LANES; m++) sums[m] = std::bit_cast<float>(before[m]);
    }
    for (int block = 0; block < blocks; block++) {
        float exact[LANES] = {};
        for (int k = block * what.block; k < (block + 1) * what.block; k++)
#pragma GCC unroll 16
            for (int m = 0; m < LANES; m++) exact[m] += a.values[k][m] * b[k];
        for (int m = 0; m < LANES; m++) sums[m] += exact[m] * a.scales[block][m] * scales[block];
    }
    column &after = write_column(rank, what.sums + n, content::sums);
    for (int m = 0; m < LANES; m++) after[m] = std::bit_cast<uint32_t>(truncated(sums[m]));
}

/* One block's 128 rows. */
void multiply(int rank, const product &what)
{
    const instruction how(what.instruction, what.block, what.paired);
    if (what.a_scales % 2 || what.b_scales % 2) fault("misaligned: scales at an odd column");
    a_operand a;
    for (int m = 0; m < LANES; m++) {
        const auto scales = read_scales(
            rank, how.e8m0, place_of_scale(what.a_scales, how.a_byte, m, 0), K / what.block);
        for (int block = 0; block < MOST_SCALES; block++) a.scales[block][m] = scales[block];
        read_row(rank, what.a, m, &a.values[0][m], LANES);
    }
    for (int n = 0; n < how.n; n++) multiply_column(rank, what, how, a, n);
}

} // namespace

/* Table "Shared memory descriptor layout", for K-major operands. */
uint32_t operand_address(uint64_t descriptor, int row, int byte)
{
    constexpr uint32_t NO_SWIZZLE = 0, SWIZZLE_128 = 2;
    const uint32_t start = field(descriptor, 0, 13) << 4, leading = field(descriptor, 16, 29) << 4;
    const uint32_t stride = field(descriptor, 32, 45) << 4, mode = field(descriptor, 61, 63);
    if (field(descriptor, 14, 15) || field(descriptor, 30, 31) || field(descriptor, 46, 60) != 1 ||
        (mode != NO_SWIZZLE && mode != SWIZZLE_128))
        fault("a bad matrix descriptor: %#lx", descriptor);
    const uint32_t group = start + row / 8 * stride;
    if (mode == NO_SWIZZLE) return group + row % 8 * PIECE + byte / PIECE * leading + byte % PIECE;
    if (start % 1024 >= 128) fault("misaligned: a swizzled matrix at %u", start);
    return swizzled(group + row % 8 * 128 + byte);
}

void copy_atom(bool paired, uint32_t tensor, uint64_t descriptor)
{
    issue(paired, [=](int block) {
        for (int word = 0; word < PIECE / 4; word++) {
            column &to = write_column(block, tensor + word, content::scales);
            for (int row = 0; row < 32; row++)
                memcpy(&to[row], read_piece(block, descriptor, row, 0) + ptrdiff_t{4} * word, 4);
            for (int lane = 32; lane < LANES; lane++) to[lane] = to[lane % 32];
        }
    });
}

void mma(const product &what)
{
    issue(what.paired, [what](int block) { multiply(block, what); });
}

float from_e2m1(uint32_t code)
{
    return E2M1[code & 15];
}

double from_scale(bool e8m0, uint32_t byte)
{
    if (e8m0) return byte == 0xFF ? NAN : std::bit_cast<double>(uint64_t{byte + 896} << 52);
    const uint32_t exponent = field(byte, 3, 6), fraction = field(byte, 0, 2);
    if (field(byte, 0, 6) == 0x7F) return NAN;
    return exponent ? double((8 + fraction) << exponent) / 1024 : fraction / 512.0;
}

float truncated(double sum)
{
    const auto nearest = float(sum);
    return std::bit_cast<float>(std::bit_cast<uint32_t>(nearest) -
                                (std::abs(nearest) > std::abs(sum)));
}

uint32_t to_e2m1(float value)
{
    if (std::isnan(value)) return 7;
    uint32_t code = 0;
#pragma GCC unroll 7
    for (int below = 0; below < 7; below++) {
        const float middle = (E2M1[below] + E2M1[below + 1]) / 2;
        code += below % 2 ? std::abs(value) >= middle : std::abs(value) > middle; /* ties to even */
    }
    return code | uint32_t(std::signbit(value)) << 3;
}

} // namespace fp4_model::sm100
