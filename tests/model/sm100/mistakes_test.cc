/* Our kernels fail in the model once a mistake is planted. */
#include "tests/model/sm100/mistake.h"
#include "tests/model/sm100/support.h"

using fp4_model::sm100::mistake;
using fp4_model::sm100::product;

namespace
{

using words = std::vector<const char *>;

const words WRONG_RESULT = {"float64"}, OUT_OF_STEP = {"missing barrier", "deadlock", "arrivals"};

template <const fp4_kernel &ROW = fp4_sm100_nvfp4>
const fp4_kernel *on_one_cluster(int variant = SINGLE)
{
    fp4_model::installed = &ROW == &fp4_sm120_nvfp4 ? RTX_5090 : B200;
    fp4_model::installed.processors = variant == SINGLE ? 1 : variant == PAIR ? 2 : 4;
    return with_variant<ROW>(variant);
}

/* The failure must contain one of the words, whatever the order of the warps. */
void expect_caught(const mistake &planted, const words &wanted,
                   const fp4_kernel *row = on_one_cluster(), int line = __builtin_LINE())
{
    fp4_model::sm100::planted = planted;
    for (uint64_t seed = 1; seed <= 3; seed++) {
        const std::string failure =
            fp4_model::first_failure({.rows = {row}, .seed = seed, .only = &long_run});
        const auto is_said = [&](const char *word) { return strstr(failure.c_str(), word); };
        cr_expect(std::ranges::any_of(wanted, is_said), "line %d, seed %d: \"%s\"", line, int(seed),
                  failure.c_str());
    }
}

/* A wait is known by its warp, and by the barrier's ring and its place in its slot. */
constexpr int SUMS = 0, WEIGHTS = 8, TOKENS = 9, TILES = 10, MMA = 11, FULL = 0, EMPTY = 8;
enum class ring : uint8_t { stages, tiles, sums };

ring ring_of(uint32_t bar)
{
    const uint32_t slot = bar % 1024 / 16;
    return slot < 12 ? ring::stages : slot < 16 ? ring::tiles : ring::sums;
}

template <int WARP, ring RING, int BARRIER, bool DROPPED>
bool bad_wait(uint32_t bar, uint32_t &parity)
{
    if (fp4_model::wave() != WARP || ring_of(bar) != RING || bar % 16 != BARRIER) return true;
    parity ^= 1;
    return !DROPPED;
}

template <bool DROPPED>
void expect_bad_waits_caught()
{
    expect_caught({.wait = bad_wait<WEIGHTS, ring::stages, EMPTY, DROPPED>}, OUT_OF_STEP);
    expect_caught({.wait = bad_wait<TOKENS, ring::stages, EMPTY, DROPPED>}, OUT_OF_STEP);
    expect_caught({.wait = bad_wait<MMA, ring::stages, FULL, DROPPED>}, OUT_OF_STEP);
    expect_caught({.wait = bad_wait<MMA, ring::sums, EMPTY, DROPPED>}, OUT_OF_STEP);
    expect_caught({.wait = bad_wait<SUMS, ring::sums, FULL, DROPPED>}, OUT_OF_STEP);
    expect_caught({.wait = bad_wait<TILES, ring::tiles, EMPTY, DROPPED>}, OUT_OF_STEP);
    expect_caught({.wait = bad_wait<TOKENS, ring::tiles, FULL, DROPPED>}, OUT_OF_STEP);
    expect_caught({.wait = bad_wait<SUMS, ring::stages, FULL, DROPPED>}, OUT_OF_STEP,
                  on_one_cluster<fp4_sm120_nvfp4>());
}

} // namespace

Test(mistakes, a_dropped_wait)
{
    expect_bad_waits_caught<true>();
}

Test(mistakes, a_wrong_phase)
{
    expect_bad_waits_caught<false>();
}

Test(mistakes, a_dropped_fence)
{
    expect_caught({.drops_fence_before = true}, {"no fence"});
    expect_caught({.drops_fence_after = true}, {"missing barrier"});
    expect_caught({.drops_publishing = true}, {"missing fence"});
}

Test(mistakes, the_wait_for_the_quantizer_in_another_warp)
{
    fp4_model::wave_without_wait = TOKENS;
    expect_caught({}, {"missing wait"});
}

Test(mistakes, a_wrong_count_of_bytes)
{
    expect_caught({.expect = [](uint32_t &bytes) { bytes += 16; }}, {"deadlock"});
    expect_caught({.expect = [](uint32_t &bytes) { bytes -= 2048; }}, OUT_OF_STEP);
}

Test(mistakes, a_wrong_scale)
{
    expect_caught({.multiply = [](product &p) { p.a_scales ^= 4; }}, WRONG_RESULT);
    expect_caught({.multiply = [](product &p) { p.b_scales ^= 4; }}, WRONG_RESULT);
    expect_caught({.multiply = [](product &p) { p.b_scales = p.sums; }}, {"holds no scales"});
    expect_caught({.multiply = [](product &p) { p.instruction &= ~(3U << 29); }}, WRONG_RESULT,
                  on_one_cluster<fp4_sm100_mxfp4>());
    expect_caught({.scaled_mma = [](uint32_t &a, uint32_t &b) { std::swap(a, b); }}, WRONG_RESULT,
                  on_one_cluster<fp4_sm120_nvfp4>());
}

Test(mistakes, a_wrong_descriptor)
{
    expect_caught({.multiply = [](product &p) { p.a &= ~(7ULL << 61); }}, WRONG_RESULT);
    expect_caught({.multiply = [](product &p) { p.b -= 64ULL << 32; }}, WRONG_RESULT);
    expect_caught({.multiply = [](product &p) { p.a &= ~(1ULL << 46); }},
                  {"bad matrix descriptor"});
    expect_caught({.multiply = [](product &p) { p.b += 8; }}, {"misaligned"});
    expect_caught({.multiply = [](product &p) { p.instruction |= 1U << 23; }}, WRONG_RESULT);
    expect_caught({.multiply = [](product &p) { p.instruction |= 1U << 9; }}, {"bad instruction"});
    expect_caught({.multiply = [](product &p) { p.sums += 512; }}, {"out of range"});
}

Test(mistakes, in_a_pair)
{
    const fp4_kernel *row = on_one_cluster(PAIR);
    const auto second_block_never_waits = [](uint32_t bar, uint32_t &parity) {
        return fp4_model::rank() == 0 || bad_wait<MMA, ring::stages, FULL, true>(bar, parity);
    };
    expect_caught({.wait = second_block_never_waits}, OUT_OF_STEP, row);
    expect_caught({.multiply = [](product &p) { p.paired = false; }}, {"cta_group"}, row);
    expect_caught({.multiply = [](product &p) { p.instruction ^= 3U << 27; }}, {"bad instruction"},
                  row);
    expect_caught({.commit = [](uint16_t &blocks) { blocks = 1; }}, {"deadlock"}, row);
    expect_caught({.kept_cluster_syncs = 0}, OUT_OF_STEP, row);
    expect_caught({.kept_cluster_syncs = 1}, OUT_OF_STEP, row);
}

Test(mistakes, in_a_multicast)
{
    const fp4_kernel *row = on_one_cluster(TWO_PAIRS);
    const auto other_half = [](uint16_t &blocks) { blocks ^= blocks == 0b1111 ? 0 : 0b1111; };
    expect_caught({.multicast = other_half}, WRONG_RESULT, row);
    expect_caught({.multicast = [](uint16_t &blocks) { blocks &= 0b0011; }}, OUT_OF_STEP, row);
    expect_caught({.commit = [](uint16_t &blocks) { blocks &= 0b11 << fp4_model::rank(); }},
                  OUT_OF_STEP, row);
}
