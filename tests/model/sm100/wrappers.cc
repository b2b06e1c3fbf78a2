/* The kernels' wrappers on the model, and the rest of what makes a back end of it. */
#include <numbers>

#include "kernels/gpu/cuda/cublas.h"
#include "kernels/sm100/kernels.h"
#include "kernels/sm100/launch.h"
#include "tests/model/sm100/mistake.h"

using namespace fp4_model::sm100;

mistake fp4_model::sm100::planted;

/* With few multiprocessors, even a small problem gives each block several tiles. */
fp4_model::hardware fp4_model::installed = {.name = "a model of a B200",
                                            .architecture = "",
                                            .count = 1,
                                            .major = 10,
                                            .minor = 0,
                                            .processors = 3,
                                            .wave_width = 32,
                                            .shared_bytes = 232448};

const fp4_kernel *const fp4_gpu_kernels[] = {&fp4_sm100_nvfp4, &fp4_sm100_mxfp4, &fp4_gpu_mma,
                                             nullptr};
const fp4_kernel *const fp4_gpu_baselines[] = {nullptr};

// clang-format off
void fp4_blas_close(fp4_blas *) {}
fp4_reading fp4_gpu_sense(const fp4_device *) { return {NAN, NAN, NAN}; }

uint32_t fp4_shared_start() { return FIRST_SHARED; }
void fp4_block_sync() { require_fenced_loads(), fp4_model::barrier(); }
void fp4_mbar_init(uint32_t bar, uint32_t arrivals) { barrier_init(bar, arrivals); }
void fp4_mbar_arrive(uint32_t bar) { require_fenced_loads(), barrier_arrive(bar); }
bool fp4_mbar_try(uint32_t bar, uint32_t parity) { return barrier_try(bar, parity); }
uint64_t fp4_cache_policy(bool) { return 0; }
void fp4_tensor_alloc(uint32_t result, uint32_t columns) { tensor_alloc(result, columns); }
void fp4_tensor_free(uint32_t tensor, uint32_t columns) { tensor_free(tensor, columns); }
void fp4_tensor_fence_before_sync() { if (!planted.drops_fence_before) fence_before_sync(); }
void fp4_tensor_fence_after_sync() { if (!planted.drops_fence_after) fence_after_sync(); }
void fp4_tensor_copy_atom(uint32_t scales, uint64_t atom) { copy_atom(scales, atom); }
void fp4_tensor_commit(uint32_t bar) { commit(bar); }
void fp4_tensor_load16(uint32_t sums, float *v) { tensor_load(sums, 16, v); }
float fp4_fast_sigmoid(float x) { return 1 / (1 + exp2f(-std::numbers::log2e_v<float> * x)); }
// clang-format on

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

void fp4_copy_box(uint32_t to, const fp4_tensor_map *map, int x, int y, uint32_t bar, uint64_t)
{
    copy_box(to, *map, x, y, bar);
}

void fp4_copy_bytes(uint32_t to, const void *from, uint32_t bytes, uint32_t bar, uint64_t)
{
    copy_bytes(to, from, bytes, bar);
}

void fp4_tensor_mma(fp4_format format, uint32_t sums, uint64_t a, uint64_t b, uint32_t instruction,
                    uint32_t a_scales, uint32_t b_scales, bool add)
{
    product what = {
        format == FP4_NVFP4 ? 16 : 32, sums, a, b, instruction, a_scales, b_scales, add};
    planted.multiply(what);
    mma(what);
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

fp4_tensor_map fp4_sm100_map_lines(fp4_queue *queue, void *memory, int64_t lines, int box_lines)
{
    const tensor_map map = {static_cast<uint8_t *>(memory), FP4_SM100_LINE_BYTES, lines,
                            FP4_SM100_LINE_BYTES, box_lines};
    if (!is_valid(map)) fp4_gpu_check(queue, cudaErrorInvalidValue, "making a tensor map");
    return map;
}
