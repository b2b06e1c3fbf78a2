/* sm_120's block-scaled mma.sync of 16 rows by 8 by 64 of K: who holds what, after the PTX
 * specification's "Matrix Fragments for mma.m16n8k64" and "Block Scaling". */
#ifndef FP4_TESTS_MODEL_SM100_WARP_MMA_H
#define FP4_TESTS_MODEL_SM100_WARP_MMA_H

namespace fp4_model::sm120
{

struct element {
    int row, column;
};

/* A lane's i-th value. Its registers hold eight codes each. */
constexpr element in_a(int lane, int i)
{
    return {lane / 4 + i / 8 % 2 * 8, lane % 4 * 8 + i % 8 + i / 16 * 32};
}

constexpr element in_b(int lane, int i)
{
    return {lane / 4, lane % 4 * 8 + i % 8 + i / 8 * 32};
}

constexpr element in_sums(int lane, int i)
{
    return {lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2};
}

/* The lane that a row's scales are taken from, with selectors of zero. */
constexpr int a_scale_lane(int row)
{
    return row % 8 * 4 + row / 8;
}

constexpr int b_scale_lane(int row)
{
    return row * 4;
}

} // namespace fp4_model::sm120

#endif
