/* The baseline: the layer in bf16 by rocBLAS, for each group in turn. A dual layer is one product
 * over both matrices, without the gating.
 *
 * rocBLAS is opened on first use, so the back end builds and runs without it. It is column-major,
 * so it is asked for the transpose, W * X^T. */
#include "kernels/gpu/hip/rocblas.h"

#include <limits.h>

#include "kernels/gpu/hip/device.h"
#include "kernels/gpu/library.h"

namespace
{

constexpr int AS_IS = 111, TRANSPOSED = 112, F32 = 151, BF16 = 168; /* from rocblas-types.h */
constexpr int64_t ALIGNMENT = 256;

void *library()
{
    static void *const opened = []() -> void * {
        /* A node without the development package has only the numbered names. */
        for (const char *name : {"librocblas.so", "librocblas.so.5", "librocblas.so.4"})
            if (void *found = fp4_hip_open_library(name)) return found;
        return nullptr;
    }();
    return opened;
}

template <class... Arguments>
void blas(fp4_queue *queue, const char *name, Arguments... arguments)
{
    fp4_error &failure = queue->failure;
    const int status = failure.text[0] ? 0 : fp4_library_call(library(), name, arguments...);
    if (status)
        fp4_error_set(&failure, "%s failed on %s with status %d", name, queue->device->uuid,
                      status);
}

struct offsets {
    int64_t weights, output; /* in the call's weights and scratch */
};

/* Calls visit(g, offsets) for each group that has work, and gives the sizes of both workspaces. */
template <class Visit>
offsets for_each_product(const fp4_problem *problem, Visit visit)
{
    offsets at = {};
    for (int g = 0; g < problem->group_count; g++) {
        const auto [m, n, k, input, first_row, output] = problem->groups[g];
        if (m == 0 || n == 0 || k == 0) continue;
        visit(g, at);
        at.weights += fp4_round_up(2 * n * problem->sides * k, ALIGNMENT);
        at.output += fp4_round_up(2 * n * problem->sides * m, ALIGNMENT);
    }
    return at;
}

const char *refuses(const fp4_device *, const fp4_problem *problem)
{
    if (!library()) return "librocblas.so is not on the library path";
    int64_t longest = 0;
    for (int g = 0; problem && g < problem->group_count; g++) {
        const fp4_group &group = problem->groups[g];
        longest = fp4_max(fp4_max(longest, group.n * problem->sides), fp4_max(group.m, group.k));
    }
    return longest > INT_MAX ? "rocBLAS takes sizes below 2^31" : nullptr;
}

void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
{
    const offsets sizes = for_each_product(problem, [](int, offsets) {});
    out->weight_bytes = sizes.weights;
    out->scratch_bytes = sizes.output;
    fp4_gpu &gpu = fp4_gpu_of(queue->device);
    if (gpu.blas) return;
    blas(queue, "rocblas_create_handle", &gpu.blas);
    blas(queue, "rocblas_set_stream", gpu.blas, fp4_stream_of(queue));
}

void copy_weights(const fp4_call *call)
{
    const fp4_problem *problem = call->problem;
    for_each_product(problem, [&](int g, offsets at) {
        const int64_t bytes = 2 * problem->groups[g].n * problem->groups[g].k;
        for (int side = 0; side < problem->sides; side++)
            call->queue->device->backend->copy(
                call->queue, call->weights + at.weights + side * bytes,
                fp4_host_matrix(&problem->weights, fp4_weight_index(problem->group_count, g, side))
                    .values,
                bytes);
    });
}

void multiply(const fp4_call *call)
{
    static constexpr float ONE = 1, ZERO = 0;
    const fp4_problem *problem = call->problem;
    for_each_product(problem, [&](int g, offsets at) {
        const fp4_group &group = problem->groups[g];
        const int m = int(group.m), n = int(group.n * problem->sides), k = int(group.k);
        const void *input =
            fp4_host_matrix(&call->inputs, group.input).values + group.first_row * k;
        void *output = call->scratch + at.output;
        blas(call->queue, "rocblas_gemm_ex", fp4_gpu_of(call->queue->device).blas, TRANSPOSED,
             AS_IS, n, m, k, &ONE, call->weights + at.weights, BF16, k, input, BF16, k, &ZERO,
             output, BF16, n, output, BF16, n, F32, /* algorithm, solution, flags */ 0, 0, 0U);
    });
}

const fp4_kernel in_turn = {
    .name = "rocblas",
    .refuses = refuses,
    .plan = plan,
    .pack_weights = copy_weights,
    .multiply = multiply,
};

} // namespace

const fp4_kernel *const fp4_gpu_baselines[] = {&in_turn, nullptr};

void fp4_blas_close(fp4_blas *blas)
{
    if (blas) fp4_library_call(library(), "rocblas_destroy_handle", blas);
}
