/* Baselines: the layer in bf16 by cuBLAS, for each group in turn, on several streams, as a batch,
 * or grouped. A dual layer is one product over both matrices, without the gating.
 *
 * cuBLAS is column-major, so it is asked for the transpose, W * X^T. */
#include "kernels/gpu/cuda/cublas.h"

#include <limits.h>
#include <vector>

#include "kernels/gpu/cuda/libraries.h"

constexpr int MOST_STREAMS = 8;

struct fp4_blas {
    cublasHandle_t handle;
    cudaStream_t streams[MOST_STREAMS];
    cudaEvent_t event;
};

namespace
{

constexpr int64_t WORKSPACE_BYTES = 32 << 20; /* what NVIDIA recommends for Hopper, per stream */
constexpr int64_t ALIGNMENT = 256;
constexpr float ONE = 1, ZERO = 0;
constexpr cudaDataType BF16 = CUDA_R_16BF;

using batch_function =
    fp4_blas_product<const void *, cudaDataType, int, long long, const void *, cudaDataType, int,
                     long long, const void *, void *, cudaDataType, int, long long, int,
                     cublasComputeType_t, cublasGemmAlgo_t>;

fp4_blas &blas_of(fp4_queue *queue)
{
    fp4_blas *&blas = fp4_gpu_of(queue->device).blas;
    if (blas) return *blas;
    blas = new fp4_blas();
    fp4_blas_check(queue, FP4_BLAS(cublasCreate_v2)(&blas->handle));
    for (auto &stream : blas->streams)
        fp4_gpu_check(queue, cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cuBLAS");
    fp4_gpu_check(queue, cudaEventCreateWithFlags(&blas->event, cudaEventDisableTiming), "cuBLAS");
    return *blas;
}

struct product {
    int group, m, n, k;
    int64_t input, weights, output; /* bytes into the call's inputs, weights and scratch */
};

/* For the grouped baseline the weights begin with an array of pointers, and the scratch has two
 * more behind the workspaces. */
constexpr int64_t POINTERS_AT = MOST_STREAMS * WORKSPACE_BYTES;

struct layout {
    std::vector<product> products;
    int64_t weight_bytes, scratch_bytes;

    explicit layout(const fp4_problem *problem)
        : weight_bytes(fp4_round_up(sizeof(void *) * problem->group_count, ALIGNMENT)),
          scratch_bytes(POINTERS_AT + 2 * weight_bytes)
    {
        for (int g = 0; g < problem->group_count; g++) {
            const fp4_group &group = problem->groups[g];
            const int64_t n = group.n * problem->sides;
            if (group.m == 0 || n == 0 || group.k == 0) continue;
            const int64_t input = fp4_extent_of(&problem->inputs, group.input).values_at;
            products.push_back({g, int(group.m), int(n), int(group.k),
                                input + 2 * group.first_row * group.k, weight_bytes,
                                scratch_bytes});
            weight_bytes += fp4_round_up(2 * n * group.k, ALIGNMENT);
            scratch_bytes += fp4_round_up(2 * n * group.m, ALIGNMENT);
        }
    }
};

const char *refuses(const fp4_device *, const fp4_problem *problem)
{
    if (!fp4_cublas()) return "libcublas is not on the library path";
    for (int g = 0; problem && g < problem->group_count; g++) {
        const fp4_group &group = problem->groups[g];
        if (fp4_max(fp4_max(group.m, group.k), problem->sides * group.n) > INT_MAX)
            return "cuBLAS takes sizes below 2^31";
    }
    return nullptr;
}

const char *needs_groups(const fp4_device *device, const fp4_problem *problem)
{
    if (const char *why = refuses(device, problem)) return why;
    return problem && layout(problem).products.size() < 2 ? "it needs several groups" : nullptr;
}

const char *needs_equal_groups(const fp4_device *device, const fp4_problem *problem)
{
    if (const char *why = needs_groups(device, problem)) return why;
    if (!problem) return nullptr;
    const layout all(problem);
    const product &first = all.products[0];
    int64_t next = first.input;
    for (const product &p : all.products) {
        if (p.m != first.m || p.n != first.n || p.k != first.k || p.input != next)
            return "it needs groups of one shape";
        next += int64_t{2} * p.m * p.k;
    }
    return nullptr;
}

void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
{
    const layout all(problem);
    out->weight_bytes = all.weight_bytes;
    out->scratch_bytes = all.scratch_bytes;
    blas_of(queue);
}

void upload(const fp4_call *call, void *to, const std::vector<const void *> &pointers)
{
    const fp4_device *device = call->queue->device;
    device->backend->upload(device, to, pointers.data(), pointers.size() * sizeof(void *),
                            &call->queue->failure);
}

void copy_weights(const fp4_call *call)
{
    const fp4_problem *problem = call->problem;
    std::vector<const void *> pointers;
    for (const product &p : layout(problem).products) {
        const size_t bytes = 2 * size_t(p.n / problem->sides) * p.k;
        for (int side = 0; side < problem->sides; side++) {
            const int index = fp4_weight_index(problem->group_count, p.group, side);
            call->queue->device->backend->copy(
                call->queue, call->weights + p.weights + side * bytes,
                fp4_host_matrix(&problem->weights, index).values, bytes);
        }
        pointers.push_back(call->weights + p.weights);
    }
    upload(call, call->weights, pointers);
}

void point_at_inputs(const fp4_call *call)
{
    const layout all(call->problem);
    std::vector<const void *> pointers;
    for (const product &p : all.products) pointers.push_back(call->inputs.data + p.input);
    for (const product &p : all.products) pointers.push_back(call->scratch + p.output);
    upload(call, call->scratch + POINTERS_AT, pointers);
}

cublasHandle_t handle_on(const fp4_call *call, cudaStream_t stream, int workspace)
{
    const cublasHandle_t handle = blas_of(call->queue).handle;
    fp4_blas_check(call->queue, FP4_BLAS(cublasSetStream_v2)(handle, stream));
    fp4_blas_check(call->queue,
                   FP4_BLAS(cublasSetWorkspace_v2)(
                       handle, call->scratch + workspace * WORKSPACE_BYTES, WORKSPACE_BYTES));
    return handle;
}

void multiply_one(const fp4_call *call, const product &p, cublasHandle_t handle)
{
    fp4_blas_check(call->queue,
                   FP4_BLAS_AS(fp4_blas_gemm, cublasGemmEx)(
                       handle, CUBLAS_OP_T, CUBLAS_OP_N, p.n, p.m, p.k, &ONE,
                       call->weights + p.weights, BF16, p.k, call->inputs.data + p.input, BF16, p.k,
                       &ZERO, call->scratch + p.output, BF16, p.n, CUBLAS_COMPUTE_32F,
                       CUBLAS_GEMM_DEFAULT));
}

void in_turn(const fp4_call *call)
{
    const cublasHandle_t handle = handle_on(call, fp4_stream_of(call->queue), 0);
    for (const product &p : layout(call->problem).products) multiply_one(call, p, handle);
}

void make_wait(fp4_queue *queue, cudaStream_t waiter, cudaStream_t on)
{
    fp4_gpu_check(queue, cudaEventRecord(blas_of(queue).event, on), "cuBLAS");
    fp4_gpu_check(queue, cudaStreamWaitEvent(waiter, blas_of(queue).event), "cuBLAS");
}

template <int STREAMS>
void on_streams(const fp4_call *call)
{
    const cudaStream_t main = fp4_stream_of(call->queue), *streams = blas_of(call->queue).streams;
    const layout all(call->problem);
    const int count = int(all.products.size()), used = int(fp4_min(STREAMS, count));
    for (int s = 0; s < used; s++) make_wait(call->queue, streams[s], main);
    for (int i = 0; i < count; i++)
        multiply_one(call, all.products[i], handle_on(call, streams[i % used], i % used));
    for (int s = 0; s < used; s++) make_wait(call->queue, main, streams[s]);
}

void batched(const fp4_call *call)
{
    const layout all(call->problem);
    const product &p = all.products[0], &next = all.products[1];
    fp4_blas_check(call->queue,
                   FP4_BLAS_AS(batch_function, cublasGemmStridedBatchedEx)(
                       handle_on(call, fp4_stream_of(call->queue), 0), CUBLAS_OP_T, CUBLAS_OP_N,
                       p.n, p.m, p.k, &ONE, call->weights + p.weights, BF16, p.k,
                       (next.weights - p.weights) / 2, call->inputs.data + p.input, BF16, p.k,
                       (next.input - p.input) / 2, &ZERO, call->scratch + p.output, BF16, p.n,
                       (next.output - p.output) / 2, int(all.products.size()), CUBLAS_COMPUTE_32F,
                       CUBLAS_GEMM_DEFAULT));
}

#if CUBLAS_VERSION >= 120500
void grouped(const fp4_call *call)
{
    std::vector<int> m, n, k;
    for (const product &p : layout(call->problem).products)
        m.push_back(p.m), n.push_back(p.n), k.push_back(p.k);
    const size_t count = m.size();
    const std::vector<cublasOperation_t> transposed(count, CUBLAS_OP_T), plain(count, CUBLAS_OP_N);
    const std::vector<float> ones(count, ONE), zeros(count, ZERO);
    const std::vector<int> sizes(count, 1);
    void *const *weights = reinterpret_cast<void *const *>(call->weights);
    void *const *inputs = reinterpret_cast<void *const *>(call->scratch + POINTERS_AT);
    fp4_blas_check(call->queue,
                   FP4_BLAS(cublasGemmGroupedBatchedEx)(
                       handle_on(call, fp4_stream_of(call->queue), 0), transposed.data(),
                       plain.data(), n.data(), m.data(), k.data(), ones.data(), weights, BF16,
                       k.data(), inputs, BF16, k.data(), zeros.data(), inputs + count, BF16,
                       n.data(), int(count), sizes.data(), CUBLAS_COMPUTE_32F));
}
#endif

constexpr fp4_kernel baseline(const char *name, decltype(fp4_kernel::refuses) refusal,
                              decltype(fp4_kernel::multiply) multiply)
{
    return {name, 0, 1, refusal, plan, copy_weights, point_at_inputs, multiply};
}

const fp4_kernel baselines[] = {
    baseline("cublas", refuses, in_turn),
    baseline("cublas_2_streams", needs_groups, on_streams<2>),
    baseline("cublas_8_streams", needs_groups, on_streams<MOST_STREAMS>),
    baseline("cublas_batched", needs_equal_groups, batched),
#if CUBLAS_VERSION >= 120500
    baseline("cublas_grouped", needs_groups, grouped),
#endif
};

} // namespace

const fp4_kernel *const fp4_gpu_baselines[] = {
    &baselines[0], &baselines[1], &baselines[2], &baselines[3],
#if CUBLAS_VERSION >= 120500
    &baselines[4],
#endif
    nullptr,
};

void fp4_blas_close(fp4_blas *blas)
{
    if (!blas) return;
    if (blas->handle) FP4_BLAS(cublasDestroy_v2)(blas->handle);
    for (cudaStream_t stream : blas->streams)
        if (stream) cudaStreamDestroy(stream);
    if (blas->event) cudaEventDestroy(blas->event);
    delete blas;
}
