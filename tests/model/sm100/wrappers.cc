/* The kernels' wrappers on the model, and the rest of what makes a back end of it. */
#include <numbers>

#include "kernels/blackwell/e2m1.h"
#include "kernels/gpu/cuda/cublas.h"
#include "kernels/sm100/kernels.h"
#include "kernels/sm100/tcgen05.h"
#include "kernels/sm120/kernels.h"
#include "tests/model/sm100/chips.h"
#include "tests/model/sm100/mistake.h"

using namespace fp4_model::sm100;

mistake fp4_model::sm100::planted;

fp4_model::hardware fp4_model::installed = getenv("FP4_MODEL_SM120") ? RTX_5090 : B200;

const fp4_kernel *const fp4_gpu_kernels[] = {&fp4_sm100_nvfp4, &fp4_sm100_mxfp4, &fp4_sm120_nvfp4,
                                             &fp4_sm120_mxfp4, &fp4_gpu_mma,     nullptr};
const fp4_kernel *const fp4_gpu_baselines[] = {nullptr};

// clang-format off
void fp4_blas_close(fp4_blas *) {}
fp4_reading fp4_gpu_sense(const fp4_device *) { return {NAN, NAN, NAN}; }

uint8_t *fp4_shared_memory() { return fp4_model::dynamic_shared(fp4_model::rank()); }
void fp4_warp_sync() { fp4_shuffle(0, 0); }
void fp4_block_sync() { require_fenced_loads(), fp4_model::barrier(); }
void fp4_mbar_init(uint32_t bar, uint32_t arrivals) { barrier_init(bar, arrivals); }
void fp4_mbar_publish() { if (!planted.drops_publishing) publish_barriers(); }
void fp4_mbar_arrive(uint32_t bar) { require_fenced_loads(), barrier_arrive(bar); }
void fp4_mbar_arrive_in(int rank, uint32_t bar) { fp4_mbar_arrive(in_block(rank, bar)); }
uint64_t fp4_l2_policy(bool) { return 0; }
void fp4_tensor_fence_before_sync() { if (!planted.drops_fence_before) fence_before_sync(); }
void fp4_tensor_fence_after_sync() { if (!planted.drops_fence_after) fence_after_sync(); }
float fp4_fast_sigmoid(float x) { return 1 / (1 + exp2f(-std::numbers::log2e_v<float> * x)); }
// clang-format on

uint32_t fp4_shared_address(const void *shared)
{
    const auto offset = uint32_t(static_cast<const uint8_t *>(shared) - fp4_shared_memory());
    return in_block(fp4_model::rank(), FIRST_SHARED + offset);
}

void fp4_cluster_sync()
{
    using counts = std::array<std::array<int, 1024>, fp4_model::MOST_BLOCKS>;
    if (fp4_model::per_block<counts>()[fp4_model::rank()][threadIdx.x]++ >=
        planted.kept_cluster_syncs)
        return fp4_block_sync();
    require_fenced_loads();
    fp4_model::cluster_barrier();
}

uint32_t fp4_shared_load4(uint32_t at)
{
    uint32_t word;
    memcpy(&word, shared(at, sizeof word, fp4_model::access::read, sizeof word), sizeof word);
    return word;
}

int fp4_uniform(int value)
{
    return fp4_model::shuffle(value, 0, FP4_WARP);
}

bool fp4_elect()
{
    return fp4_uniform(int(fp4_model::random_bits() % FP4_WARP)) == fp4_model::lane();
}

void fp4_mbar_expect(uint32_t bar, uint32_t bytes)
{
    planted.expect(bytes);
    barrier_arrive(bar, bytes);
}

void fp4_mbar_await(uint32_t bar, uint32_t parity)
{
    if (planted.wait(bar, parity)) barrier_wait(bar, parity);
}

void fp4_copy_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar, uint64_t)
{
    copy_bytes(to, from, bytes, bar);
}

void fp4_multicast_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar,
                         uint16_t blocks)
{
    planted.multicast(blocks);
    multicast_bytes(to, from, bytes, bar, blocks);
}

void fp4_model::sm100::planted_mma(product what)
{
    planted.multiply(what);
    mma(what);
}

void fp4_model::sm100::planted_commit(bool paired, uint32_t bar, uint16_t blocks)
{
    planted.commit(blocks);
    commit(paired, bar, blocks);
}

void fp4_tensor_load(uint32_t sums, float (&v)[2][2][4])
{
    for (uint32_t half = 0; half < 2; half++) {
        float loaded[8];
        tensor_load(sums + (16 * half << 16), loaded);
        memcpy(v[half], loaded, sizeof loaded);
    }
}

uint32_t fp4_to_e2m1x8(const float *y)
{
    uint32_t word = 0;
    for (int i = 0; i < 8; i++) word |= to_e2m1(y[i]) << 4 * i;
    return word;
}

uint32_t fp4_pack_pair(fp4_type type, float low, float high)
{
    uint32_t pair = 0;
    fp4_store(&pair, 0, type == FP4_BF16 ? FP4_BF16 : FP4_FP16, low);
    fp4_store(&pair, 1, type == FP4_BF16 ? FP4_BF16 : FP4_FP16, high);
    return pair;
}
