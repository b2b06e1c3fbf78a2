#include "quant/random.h"

#include <pthread.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

/* A 16-bit draw is a sign and one of BINS equally likely magnitudes. Those are finer than bf16
 * except in the first TAIL_BINS, the largest, where a second draw picks a point within the bin. */
enum { BINS = 1 << 15, TAIL_BINS = 32, DRAWS_PER_HASH = 4 };

static fp4_bf16 magnitudes[BINS];

uint64_t fp4_random_key(uint64_t key, const char *name)
{
    return XXH3_64bits_withSeed(name, strlen(name), key);
}

static inline uint64_t hash(uint64_t key, uint64_t index)
{
    return XXH3_64bits_withSeed(&index, sizeof index, key);
}

uint64_t fp4_random_bits(uint64_t key, uint64_t index)
{
    return hash(key, index);
}

double fp4_random_uniform(uint64_t key, uint64_t index)
{
    return (double)(hash(key, index) >> 11) * 0x1p-53;
}

/* The x that |N(0,1)| exceeds with this chance, by Newton's method on the logarithm. */
static fp4_bf16 quantile(double chance)
{
    double x = sqrt(-2 * log(chance));
    for (int step = 0; step < 5; step++) {
        const double beyond = erfc(x * M_SQRT1_2), density = sqrt(2 / M_PI) * exp(-x * x / 2);
        x += log(beyond / chance) * beyond / density;
    }
    return fp4_to_bf16((float)x);
}

static void fill_magnitudes(void)
{
    for (int bin = 0; bin < BINS; bin++) magnitudes[bin] = quantile((bin + 0.5) / BINS);
}

static inline fp4_bf16 normal(uint64_t key, int64_t index, uint16_t draw)
{
    const int bin = draw % BINS;
    fp4_bf16 magnitude = magnitudes[bin];
    if (bin < TAIL_BINS)
        magnitude = quantile((bin + 1 - fp4_random_uniform(~key, (uint64_t)index)) / BINS);
    return (fp4_bf16)(magnitude | (draw & BINS));
}

void fp4_random_normal(uint64_t key, int64_t first, int64_t count, fp4_bf16 *out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_magnitudes);
    for (int64_t i = first, end = first + count; i < end;) {
        uint64_t draws = hash(key, (uint64_t)i / DRAWS_PER_HASH) >> i % DRAWS_PER_HASH * 16;
        do {
            *out++ = normal(key, i, (uint16_t)draws);
            draws >>= 16;
        } while (++i % DRAWS_PER_HASH && i < end);
    }
}

/* A quarter of a chi-square with 4 degrees of freedom is -ln(u v) / 2, for uniform u and v. */
void fp4_random_tokens(uint64_t key, int64_t k, int64_t first, int64_t count, fp4_bf16 *out)
{
    const uint64_t tails = fp4_random_key(key, "tails"), sizes = fp4_random_key(key, "sizes");
    fp4_random_normal(key, first, count, out);
    for (int64_t column = 0; column < fp4_min(k, count); column++) {
        const int64_t channel = (first + column) % k;
        fp4_bf16 log_size;
        fp4_random_normal(sizes, channel, 1, &log_size);
        const double size = exp(fp4_from_bf16(log_size) / 2.0) * (channel % 256 == 7 ? 8 : 0.5);
        for (int64_t i = column; i < count; i += k) {
            const uint64_t bits = hash(tails, (uint64_t)(first + i));
            const double both = ((uint32_t)bits + 0.5) * ((uint32_t)(bits >> 32) + 0.5) * 0x1p-64;
            out[i] = fp4_to_bf16((float)(fp4_from_bf16(out[i]) * size / sqrt(-log(both) / 2)));
        }
    }
}
