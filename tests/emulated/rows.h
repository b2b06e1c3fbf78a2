/* 64 values of a row, and the product of two such, for a GPU that has no FP4. */
#ifndef FP4_TESTS_EMULATED_ROWS_H
#define FP4_TESTS_EMULATED_ROWS_H

#include "kernels/blackwell/ptx.h"

inline namespace emulated
{

struct decoded_row {
    int doubled[16]; /* four values each, as signed bytes */
    float scales[4]; /* of each 16 */
};

/* The scales are the lowest bytes of their word. */
FP4_DEVICE decoded_row decode_row(fp4_format format, const uint32_t (&codes)[8], uint32_t scales)
{
    constexpr uint32_t DOUBLED = 0xC8643210, NOT_A_NUMBER[] = {0x7F, 0xFF};
    decoded_row row = {};
    for (int k = 0; k < 64; k++) {
        const uint32_t code = codes[k / 8] >> k % 8 * 4, size = DOUBLED >> (code & 7) * 4 & 15;
        row.doubled[k / 4] |= int(uint32_t{uint8_t(code & 8 ? -size : size)} << k % 4 * 8);
    }
    for (int i = 0; i < 4; i++) {
        const uint32_t byte = scales >> (format == FP4_NVFP4 ? i : i / 2) * 8 & 0xFF;
        row.scales[i] =
            byte == NOT_A_NUMBER[format == FP4_MXFP4] ? NAN : fp4_scale_value(format, byte);
    }
    return row;
}

FP4_DEVICE float add_product(float sum, const decoded_row &a, const decoded_row &b)
{
    double all = 0;
    for (int block = 0; block < 4; block++) {
        int exact = 0;
        for (int i = 4 * block; i < 4 * block + 4; i++)
            exact = __dp4a(a.doubled[i], b.doubled[i], exact);
        all += 0.25 * exact * a.scales[block] * b.scales[block];
    }
    return float(sum + all);
}

} // namespace emulated

#endif
