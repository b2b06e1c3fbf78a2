/* What GPTQ needs of the tokens: the order of the columns, and the factors of their Hessian. */
#include <stdlib.h>

#include "kernels/gpu/cuda/solver.h"

namespace
{

/* Tensor cores truncate as they add, so longer sums would drift. */
constexpr int THREADS = 256, TOKENS_PER_STEP = 4096;

/* A block for each row of x. */
__global__ void scale_tokens(const fp4_matrix tokens, int64_t first, float scale, int k,
                             fp4_bf16 *x)
{
    const fp4_bf16 *row = tokens.values + (first + blockIdx.x) * tokens.stride;
    for (int c = int(threadIdx.x); c < k; c += THREADS)
        x[int64_t(blockIdx.x) * k + c] =
            c < tokens.k ? fp4_to_bf16(fp4_from_bf16(row[c]) * scale) : 0;
}

/* These three have a block for each place. */

__global__ void copy_diagonal(const float *matrix, int64_t k, float *to)
{
    to[blockIdx.x] = matrix[blockIdx.x * (k + 1)];
}

__global__ void reorder_and_damp(const float *sums, const fp4_hessian hessian,
                                 const fp4_gptq_survey survey, float *upper)
{
    const int64_t i = blockIdx.x, k = hessian.k;
    const float *row = sums + hessian.columns[i] * k;
    for (int64_t j = i + threadIdx.x; j < k; j += THREADS)
        upper[i * k + j] = survey.norm * row[hessian.columns[j]] + (j == i ? survey.damping : 0);
}

/* Without factors no error is fed back, and every column counts alike. */
__global__ void take_factors(const float *upper, const fp4_hessian hessian)
{
    const int64_t i = blockIdx.x, k = hessian.k;
    for (int64_t j = threadIdx.x; j < i; j += THREADS)
        hessian.feedback[i * k + j] = upper ? upper[j * k + i] / upper[j * k + j] : 0;
    if (threadIdx.x == 0) hessian.cost[i] = upper ? upper[i * k + i] * upper[i * k + i] : 1;
}

void sum_products(fp4_queue *queue, fp4_solver *solver, const fp4_fitting &fitting, int k,
                  fp4_bf16 *x, float *sums)
{
    const fp4_matrix &tokens = fitting.tokens;
    queue->device->backend->fill(queue, sums, 0, sizeof *sums * k * k);
    for (int64_t first = 0; first < tokens.rows; first += TOKENS_PER_STEP) {
        const int count = int(fp4_min(TOKENS_PER_STEP, tokens.rows - first));
        fp4_gpu_launch(queue, "scaling tokens", scale_tokens, count, THREADS, tokens, first,
                       fp4_gptq_token_scale(fitting.token_amax), k, x);
        fp4_solver_add_squares(solver, x, count, k, sums);
    }
}

/* The diagonal passes through hessian.cost on its way to the host. */
fp4_status order_columns(fp4_queue *queue, const fp4_fitting &fitting, const float *sums,
                         const fp4_hessian &hessian, fp4_gptq_survey *survey, fp4_error *err)
{
    const fp4_device *device = queue->device;
    const size_t k = hessian.k;
    fp4_gpu_launch(queue, "a diagonal", copy_diagonal, hessian.k, 1, sums, hessian.k, hessian.cost);
    fp4_status status = fp4_gpu_finish(queue, err);
    auto *energy = static_cast<float *>(calloc(k, sizeof(float)));
    auto *columns = static_cast<int *>(calloc(k, sizeof(int)));
    if (!energy || !columns) status = fp4_fail(err, FP4_ERR_MEMORY, "out of host memory");
    if (!status)
        status = device->backend->download(device, energy, hessian.cost, k * sizeof *energy, err);
    if (!status) {
        *survey = fp4_gptq_order(energy, fitting.tokens.rows, fitting.tokens.k,
                                 fitting.matrices->to.format, columns);
        status = device->backend->upload(device, hessian.columns, columns, k * sizeof(int), err);
    }
    free(energy);
    free(columns);
    return status;
}

} // namespace

fp4_status fp4_cuda_factor_hessian(fp4_queue *queue, fp4_solver *solver, fp4_fitting *fitting,
                                   const fp4_hessian &hessian, fp4_error *err)
{
    const int64_t k = hessian.k, step = fp4_min(fitting->tokens.rows, TOKENS_PER_STEP);
    const fp4_scoped_memory room(queue->device, k * fp4_max(4 * k, 2 * step));
    if (!room.start) return room.refuse(err);
    /* The room holds a step's tokens, and then the factor. The feedback holds the sums first. */
    float *sums = hessian.feedback, *upper = room.at<float>(0);
    sum_products(queue, solver, *fitting, hessian.k, room.at<fp4_bf16>(0), sums);
    fp4_gptq_survey survey = {};
    bool factored = false;
    fp4_status status = order_columns(queue, *fitting, sums, hessian, &survey, err);
    if (!status && survey.norm > 0) {
        fp4_gpu_launch(queue, "reordering", reorder_and_damp, hessian.k, THREADS, sums, hessian,
                       survey, upper);
        status = fp4_solver_factor(solver, upper, hessian.k, &factored, err);
        if (!factored) survey.fallbacks |= FP4_FIT_NOT_FACTORED;
    }
    if (status) return status;
    fitting->fallbacks |= survey.fallbacks;
    fp4_gpu_launch(queue, "taking factors", take_factors, hessian.k, THREADS,
                   factored ? upper : nullptr, hessian);
    return fp4_gpu_finish(queue, err);
}
