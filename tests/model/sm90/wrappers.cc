/* The sm90 kernels' wrappers, and the rest of what makes a back end of the model. Barriers and
 * copies are the Blackwell model's. It checks the scheduler, the layouts and the pipeline where
 * there is no GPU.
 *
 * Not modelled: the tensor cores' rounding, and that wgmma is asynchronous. */
#include "kernels/gpu/cuda/cublas.h"
#include "kernels/sm90/kernels.h"
#include "kernels/sm90/ptx.h"
#include "tests/model/sm100/machine.h"

using namespace fp4_model::sm100;
using fp4_model::access;

fp4_model::hardware fp4_model::installed = {.name = "a model of an H100",
                                            .architecture = "",
                                            .count = 1,
                                            .major = 9,
                                            .minor = 0,
                                            .processors = 6,
                                            .wave_width = 32,
                                            .shared_bytes = 232448};

const fp4_kernel *const fp4_gpu_kernels[] = {FP4_SM90_KERNELS, &fp4_gpu_fma, nullptr};
const fp4_kernel *const fp4_gpu_baselines[] = {nullptr};

namespace
{

template <class T>
T load(uint32_t at)
{
    T value;
    memcpy(&value, shared(at, sizeof value, access::read, sizeof value), sizeof value);
    return value;
}

float from_fp16(uint32_t bits)
{
    const auto half = uint16_t(bits);
    return fp4_load(&half, 0, FP4_FP16);
}

float from_signed_e4m3(uint32_t byte)
{
    return (byte & 0x80 ? -1.0f : 1.0f) * fp4_from_e4m3(byte & 0x7F);
}

struct wgmma_operands {
    fp4_wgmma_kind kind;
    int width;
    bool add;
    float *d;
    const uint32_t *a;
    uint32_t b;
};

/* The `count` values in a word of the first operand, or of the second. */
void unpack(fp4_wgmma_kind kind, bool second, uint32_t word, int count, float *values)
{
    for (int i = 0; i < count; i++)
        values[i] = kind == fp4_wgmma_kind::bf16   ? fp4_from_bf16(word >> 16 * i & 0xFFFF)
                    : kind == fp4_wgmma_kind::fp16 ? from_fp16(word >> 16 * i)
                    : kind == fp4_wgmma_kind::e5m2_e4m3 && second
                        ? from_signed_e4m3(word >> 8 * i & 0xFF)
                        : from_fp16(word >> 8 * i << 8);
}

/* A warp's 16 rows. Tokens that do not exist are never written, so only the first is watched. */
void multiply(void *const *lanes)
{
    const auto of = [&](int lane) { return *static_cast<wgmma_operands *>(lanes[lane]); };
    const wgmma_operands first = of(0);
    const int each = first.kind <= fp4_wgmma_kind::fp16 ? 2 : 4;
    float a[16][32], b[32];
    for (int i = 0; i < 128; i++)
        unpack(first.kind, false, of(i / 4).a[i % 4], each,
               &a[i / 16 + i % 2 * 8][(i / 4 % 4 + i / 2 % 2 * 4) * each]);
    shared(swizzled(first.b), 16, access::read, 16);
    for (int token = 0; token < first.width; token++) {
        for (int word = 0; word < 8; word++) {
            uint32_t bits;
            memcpy(&bits,
                   fp4_shared_memory() + swizzled(first.b + token * 128 + word * 4) - FIRST_SHARED,
                   4);
            unpack(first.kind, true, bits, each, &b[word * each]);
        }
        for (int row = 0; row < 16; row++) {
            float &d = of(row % 8 * 4 + token % 8 / 2).d[token / 8 * 4 + row / 8 * 2 + token % 2];
            double sum = first.add ? d : 0;
            for (int k = 0; k < 8 * each; k++) sum += double{a[row][k]} * b[k];
            d = float(sum);
        }
    }
}

} // namespace

// clang-format off
void fp4_blas_close(fp4_blas *) {}
fp4_reading fp4_gpu_sense(const fp4_device *) { return {NAN, NAN, NAN}; }

uint8_t *fp4_shared_memory() { return fp4_model::dynamic_shared(); }
void fp4_mbar_init(uint32_t bar, uint32_t arrivals) { barrier_init(bar, arrivals); }
void fp4_mbar_publish() { publish_barriers(); }
void fp4_mbar_wait(uint32_t bar, uint32_t parity) { barrier_wait(bar, parity); }
void fp4_mbar_expect(uint32_t bar, uint32_t bytes) { barrier_arrive(bar, bytes); }
uint4 fp4_shared_load16(uint32_t at) { return load<uint4>(at); }
uint32_t fp4_shared_load2(uint32_t at) { return load<uint16_t>(at); }
// clang-format on

int fp4_uniform(int value)
{
    const int first = fp4_shuffle(value, 0);
    if (first != value)
        fp4_model::fault("a value that should be uniform is %d and %d", first, value);
    return first;
}

uint32_t fp4_shared_address(const void *shared)
{
    return uint32_t(static_cast<const uint8_t *>(shared) - fp4_shared_memory()) + FIRST_SHARED;
}

void fp4_mbar_arrive_if(bool chosen, uint32_t bar)
{
    if (chosen) barrier_arrive(bar);
}

void fp4_bulk_copy(uint32_t to, const void *from, uint32_t bytes, uint32_t bar, uint64_t)
{
    copy_bytes(to, from, bytes, bar);
}

void fp4_store_transposed(void *row, const uint32_t (&matrices)[4])
{
    const int lane = fp4_model::lane();
    uint16_t values[8];
    for (int i = 0; i < 32; i++) {
        const uint32_t pair = fp4_shuffle(matrices[i / 8], i % 8 * 4 + lane % 8 / 2);
        if (i / 8 == lane / 8) values[i % 8] = uint16_t(pair >> lane % 2 * 16);
    }
    fp4_model::touch(row, sizeof values, access::write, sizeof values);
    memcpy(row, values, sizeof values);
}

bool fp4_warpgroup_any(int warpgroup, bool yes)
{
    int &count = fp4_model::per_block<std::array<int, 2>>()[warpgroup];
    count += yes;
    fp4_warpgroup_sync(warpgroup);
    const bool any = count > 0;
    fp4_warpgroup_sync(warpgroup);
    count -= yes;
    fp4_warpgroup_sync(warpgroup);
    return any;
}

uint32_t fp4_mul_fp16x2(uint32_t a, uint32_t b)
{
    return fp4_pack_pair(FP4_FP16, from_fp16(a) * from_fp16(b),
                         from_fp16(a >> 16) * from_fp16(b >> 16));
}

/* Rounding to odd on the way keeps it to one rounding. */
uint32_t fp4_fma_bf16x2(uint32_t a, uint32_t b, uint32_t c)
{
    const auto half = [&](int shift) {
        const auto of = [&](uint32_t pair) { return fp4_from_bf16(pair >> shift & 0xFFFF); };
        const double exact = double{of(a)} * of(b) + of(c);
        const auto rounded = float(exact);
        const bool inexact = rounded != exact && std::isfinite(rounded);
        const float toward_zero =
            std::abs(rounded) > std::abs(exact) ? std::nextafter(rounded, 0.0f) : rounded;
        return uint32_t{fp4_to_bf16(inexact ? fp4_float(fp4_bits(toward_zero) | 1) : rounded)}
               << shift;
    };
    return half(0) | half(16);
}

uint32_t fp4_min3_u16x2(uint32_t a, uint32_t b, uint32_t c)
{
    return std::min({a & 0xFFFF, b & 0xFFFF, c & 0xFFFF}) | (std::min({a, b, c}) & 0xFFFF0000);
}

uint32_t fp4_lookup4(uint32_t low, uint32_t high, uint32_t select)
{
    uint32_t word = 0;
    for (int i = 0; i < 4; i++, select >>= 4) {
        const uint32_t byte = (select & 4 ? high : low) >> 8 * (select & 3) & 0xFF;
        word |= (select & 8 ? byte / 128 * 0xFF : byte) << 8 * i;
    }
    return word;
}

uint32_t fp4_dot4(uint32_t a, uint32_t b, uint32_t sum)
{
    for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 0xFF) * (b >> shift & 0xFF);
    return sum;
}

uint32_t fp4_to_e4m3x4(const float *v)
{
    uint32_t word = 0;
    for (int i = 0; i < 4; i++)
        word |= (fp4_to_e4m3(std::abs(v[i])) | fp4_bits(v[i]) >> 31 << 7) << 8 * i;
    return word;
}

uint32_t fp4_pack_pair(fp4_type type, float low, float high)
{
    const auto narrow = [&](float x) -> uint32_t {
        return type == FP4_BF16 ? fp4_to_bf16(x) : fp4_to_fp16(x);
    };
    return narrow(low) | narrow(high) << 16;
}

void fp4_run_wgmma(fp4_wgmma_kind kind, int width, bool add, float *d, const uint32_t *a,
                   uint64_t b)
{
    wgmma_operands own = {kind, width, add, d, a, uint32_t(b << 4)};
    fp4_model::collective("wgmma", FP4_WARP, &own, multiply);
}
