/* The cases that run everywhere. */
#include <stdio.h>

#include "kernels/check/conformance.h"
#include "quant/alloc.h"
#include "quant/random.h"

static const fp4_case fixed[] = {
    {"one element", FP4_SHAPES({1, 1, 1})},
    {"empty sizes", FP4_SHAPES({3, 5, 0}, {0, 5, 32}, {3, 0, 32}, {2, 3, 16})},
    {"empty groups", FP4_SHAPES({0, 40, 64}, {5, 40, 64}, {0, 40, 64}, {3, 40, 64}, {0, 40, 64}),
     .shared_input = true},
    {"no tokens at all", FP4_SHAPES({0, 40, 64}, {0, 40, 64}, {0, 40, 64}), .shared_input = true},
    {"routed tokens", FP4_SHAPES({37, 72, 200}, {0, 72, 200}, {1, 72, 200}, {170, 72, 200}),
     .shared_input = true, .top_k = 3, .biases = true},
    {"one token, routed", FP4_SHAPES({1, 136, 96}, {0, 136, 96}, {0, 136, 96}, {1, 136, 96}),
     .shared_input = true, .top_k = 4},
    {"four tokens, routed",
     FP4_SHAPES({3, 136, 3000}, {0, 136, 3000}, {9, 136, 3000}, {1, 136, 3000}),
     .shared_input = true, .top_k = 4, .data = FP4_DATA_SPREAD, .spread = 30},
    {"biases", FP4_SHAPES({5, 136, 96}, {70, 9, 0}, {33, 257, 130}), .biases = true},
    {"biases, few rows", FP4_SHAPES({7, 200, 1100}), .biases = true},
    {"rows at tile edges", FP4_SHAPES({1, 24, 80}, {31, 24, 80}, {33, 24, 80}, {129, 24, 80},
                                      {161, 24, 80}, {513, 24, 80})},
    {"columns at tile edges", FP4_SHAPES({9, 63, 96}, {9, 65, 96}, {9, 127, 96}, {9, 129, 96},
                                         {9, 256, 96}, {9, 257, 96}, {9, 520, 96})},
    {"K at tile edges",
     FP4_SHAPES({33, 40, 32}, {33, 40, 40}, {33, 40, 129}, {33, 40, 288}, {33, 40, 384},
                {33, 40, 1664}, {33, 40, 2880}),
     .data = FP4_DATA_SPREAD, .spread = 1},
    {"few rows, long K", FP4_SHAPES({13, 1000, 7000}), .data = FP4_DATA_ZERO_BLOCKS},
    {"all 16 codes", FP4_SHAPES({40, 136, 512}), .data = FP4_DATA_ALL_CODES},
    {"zero blocks", FP4_SHAPES({40, 136, 512}), .data = FP4_DATA_ZERO_BLOCKS},
    {"one sign", FP4_SHAPES({16, 64, 7168}), .positive = true},
    {"one sign, very long", FP4_SHAPES({8, 8, 70000}), .positive = true},
    {"rows far apart", FP4_SHAPES({40, 136, 256}), .data = FP4_DATA_ROWS_APART, .spread = 30},
    {"tensors apart", FP4_SHAPES({9, 40, 256}), .data = FP4_DATA_TENSORS_APART, .spread = 30},
    {"tensors far apart", FP4_SHAPES({9, 40, 256}), .data = FP4_DATA_TENSORS_APART, .spread = 100},
};

/* Vendors' libraries take little but plain products to bf16, with N a multiple of 8. */
static const fp4_case for_libraries[] = {
    {"bf16, one group", FP4_SHAPES({131, 264, 300}), .seed = 1},
    {"bf16, few rows", FP4_SHAPES({1, 8, 1}, {3, 16, 0}, {0, 8, 32}, {17, 136, 520}), .seed = 2},
    {"bf16, many rows", FP4_SHAPES({200, 520, 96}, {0, 520, 96}, {257, 520, 96}),
     .shared_input = true, .seed = 3},
};

enum { MOST_GROUPS = 300, RANDOM_CASES = 12 };

/* As a plain product and as a dual one. fp32 output hides no error in its rounding. */
static fp4_status run_both(fp4_conformance *test, fp4_case spec, fp4_error *err)
{
    spec.seed = fp4_random_key(0, spec.name);
    spec.output_type = FP4_FP32;
    const fp4_status status = fp4_conformance_run(test, &spec, err);
    if (status) return status;
    spec.dual = true;
    spec.activation = spec.seed++ % 2 ? FP4_SILU : FP4_GELU_TANH;
    if (spec.biases) spec.activation = FP4_SWIGLU_CLAMPED;
    strncat(spec.name, ", dual", sizeof spec.name - strlen(spec.name) - 1);
    return fp4_conformance_run(test, &spec, err);
}

/* These straddle the spread at which a kernel must give way to a more careful one. */
static fp4_status run_spreads(fp4_conformance *test, fp4_error *err)
{
    static const int spreads[] = {1, 2, 3, 4, 5, 6, 7, 9, 12, 30};
    const fp4_shape shape = {16, 32, 1024};
    fp4_status status = FP4_OK;
    for (int i = 0; i < 4 * FP4_COUNT(spreads) && !status; i++) {
        fp4_case spec = {.shapes = &shape, .group_count = 1, .spread = spreads[i / 4]};
        spec.data = i % 2 ? FP4_DATA_OUTLIERS : FP4_DATA_SPREAD;
        spec.positive = i / 2 % 2;
        snprintf(spec.name, sizeof spec.name, "%s 2^%d apart%s", i % 2 ? "outliers" : "scales",
                 spec.spread, spec.positive ? ", one sign" : "");
        status = run_both(test, spec, err);
    }
    return status;
}

static fp4_status run_one_outlier(fp4_conformance *test, fp4_error *err)
{
    const fp4_shape shape = {72, 64, 512};
    fp4_status status = FP4_OK;
    for (int spread = 7; spread <= 15 && !status; spread++) {
        fp4_case spec = {.shapes = &shape,
                         .group_count = 1,
                         .output_type = FP4_FP32,
                         .data = FP4_DATA_ONE_OUTLIER,
                         .spread = spread,
                         .seed = spread};
        snprintf(spec.name, sizeof spec.name, "one outlier of 2^%d", spread);
        status = fp4_conformance_run(test, &spec, err);
    }
    return status;
}

static fp4_status run_many_groups(fp4_conformance *test, fp4_error *err)
{
    fp4_shape shapes[MOST_GROUPS];
    for (int g = 0; g < 20; g++) shapes[g] = (fp4_shape){8 * g + 8 - g % 3, 136, 320};
    const fp4_status status = run_both(
        test,
        (fp4_case){"every tile width", .group_count = 20, .shapes = shapes, .shared_input = true},
        err);
    if (status) return status;
    for (int g = 0; g < MOST_GROUPS; g++) shapes[g] = (fp4_shape){g * 7 % 11 % 4, 24, 48};
    return run_both(test,
                    (fp4_case){"300 groups", .group_count = MOST_GROUPS, .shapes = shapes,
                               .shared_input = true},
                    err);
}

static fp4_status run_random(fp4_conformance *test, int index, fp4_error *err)
{
    const uint64_t seed = fp4_random_bits(1, index);
    const int64_t step = index < RANDOM_CASES / 2 ? 1 : 8; /* aligned sizes take other paths */
    fp4_shape shapes[3];
    for (int64_t g = 0; g < 3; g++)
        shapes[g] =
            (fp4_shape){(int64_t)(fp4_random_bits(seed, 3 * g) % 200),
                        fp4_round_up((int64_t)(fp4_random_bits(seed, 3 * g + 1) % 300), step),
                        fp4_round_up((int64_t)(fp4_random_bits(seed, 3 * g + 2) % 700), step)};
    fp4_case spec = {.group_count = 1 + (int)(seed % 3),
                     .shapes = shapes,
                     .dual = index % 2,
                     .activation = index / 2 % 2,
                     .output_type = index % 3,
                     .seed = seed};
    snprintf(spec.name, sizeof spec.name, "random case %d", index);
    return fp4_conformance_run(test, &spec, err);
}

fp4_status fp4_conformance_small_tier(fp4_conformance *test, fp4_error *err)
{
    fp4_status status = FP4_OK;
    for (int i = 0; i < FP4_COUNT(fixed) && !status; i++) status = run_both(test, fixed[i], err);
    for (int i = 0; i < FP4_COUNT(for_libraries) && !status; i++)
        status = fp4_conformance_run(test, &for_libraries[i], err);
    if (!status) status = run_spreads(test, err);
    if (!status) status = run_one_outlier(test, err);
    if (!status) status = run_many_groups(test, err);
    for (int i = 0; i < RANDOM_CASES && !status; i++) status = run_random(test, i, err);
    return status;
}
