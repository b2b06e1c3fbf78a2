/* The two instructions of a whole warp that the sm120 kernels use: ldmatrix, and the product. */
#include "tests/model/sm100/warp_mma.h"

#include "kernels/blackwell/ptx.h"
#include "kernels/sm120/mma.h"
#include "tests/model/sm100/mistake.h"

using namespace fp4_model::sm100;
using namespace fp4_model::sm120;

namespace
{

struct load_operands {
    uint32_t row;
    uint32_t *words;
};

void load(void *const *lanes)
{
    const auto of = [&](int lane) { return static_cast<load_operands *>(lanes[lane]); };
    for (int lane = 0; lane < FP4_WARP; lane++) {
        uint32_t row[4];
        memcpy(row, shared(of(lane)->row, sizeof row, fp4_model::access::read, 16), sizeof row);
        for (int q = 0; q < 4; q++) of(lane % 8 * 4 + q)->words[lane / 8] = row[q];
    }
}

struct mma_operands {
    fp4_format format;
    float *sums;
    const uint32_t *a, *b;
    uint32_t a_scales, b_scales;
};

void multiply(void *const *lanes)
{
    const auto of = [&](int lane) { return static_cast<mma_operands *>(lanes[lane]); };
    const int block = fp4_block_size(of(0)->format);
    double a[16][64], b[64][8];
    const auto value = [&](const uint32_t *words, int i, uint32_t scales, element at) {
        return from_e2m1(words[i / 8] >> i % 8 * 4) *
               from_scale(block == 32, scales >> at.column / block * 8 & 0xFF);
    };
    for (int lane = 0; lane < FP4_WARP; lane++)
        for (int i = 0; i < 32; i++) {
            const element x = in_a(lane, i), y = in_b(lane, i);
            a[x.row][x.column] = value(of(lane)->a, i, of(a_scale_lane(x.row))->a_scales, x);
            if (i < 16)
                b[y.column][y.row] = value(of(lane)->b, i, of(b_scale_lane(y.row))->b_scales, y);
        }
    double sums[16][8] = {};
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < 64; k++)
            for (int column = 0; column < 8; column++)
                sums[row][column] += a[row][k] * b[k][column];
    for (int i = 0; i < 4 * FP4_WARP; i++) {
        const element at = in_sums(i / 4, i % 4);
        float &sum = of(i / 4)->sums[i % 4];
        sum = truncated(sum + sums[at.row][at.column]);
    }
}

} // namespace

void fp4_load_matrices(uint32_t row, uint32_t (&words)[4])
{
    load_operands own = {row, words};
    fp4_model::collective("ldmatrix", FP4_WARP, &own, load);
}

void fp4_scaled_mma(fp4_format format, float (&sums)[4], const uint32_t (&a)[4], uint32_t a_scales,
                    const uint32_t *b, uint32_t b_scales)
{
    planted.scaled_mma(a_scales, b_scales);
    mma_operands own = {format, sums, a, b, a_scales, b_scales};
    fp4_model::collective("mma.sync", FP4_WARP, &own, multiply);
}
