/* The calls of cuBLAS and cuSOLVER that GPTQ makes. Both are column-major. */
#include "kernels/gpu/cuda/solver.h"

#include <cusolverDn.h>
#include <stdlib.h>

#include "kernels/gpu/cuda/libraries.h"

struct fp4_solver {
    fp4_queue *queue;
    cublasHandle_t blas;
    cusolverDnHandle_t lapack;
};

namespace
{

constexpr float ONE = 1;
constexpr char CUSOLVER[] = FP4_SONAME(cusolver, CUSOLVER_VER_MAJOR);

void *cusolver()
{
    static void *const opened = dlopen(CUSOLVER, RTLD_LAZY);
    return opened;
}

#define LAPACK(name) reinterpret_cast<decltype(&(name))>(dlsym(cusolver(), #name))

void check(fp4_queue *queue, cusolverStatus_t result)
{
    if (result && !queue->failure.text[0])
        fp4_error_set(&queue->failure, "cuSOLVER failed on %s with status %d", queue->device->uuid,
                      int(result));
}

/* Handles take milliseconds to make, and a block of experts needs them hundreds of times. So the
 * device keeps one pair between uses. */
fp4_solver *exchange_kept(const fp4_device *device, fp4_solver *solver)
{
    return __atomic_exchange_n(&fp4_gpu_of(device).solver, solver, __ATOMIC_ACQ_REL);
}

void bind(fp4_solver *solver, fp4_queue *queue)
{
    solver->queue = queue;
    if (!solver->blas) fp4_blas_check(queue, FP4_BLAS(cublasCreate_v2)(&solver->blas));
    if (!solver->lapack) check(queue, LAPACK(cusolverDnCreate)(&solver->lapack));
    if (!solver->blas || !solver->lapack) return;
    fp4_blas_check(queue, FP4_BLAS(cublasSetStream_v2)(solver->blas, fp4_stream_of(queue)));
    check(queue, LAPACK(cusolverDnSetStream)(solver->lapack, fp4_stream_of(queue)));
}

} // namespace

fp4_status fp4_solver_take(fp4_queue *queue, fp4_solver **solver, fp4_error *err)
{
    if (!fp4_cublas() || !cusolver())
        return fp4_fail(err, FP4_ERR_DEVICE,
                        "GPTQ on a GPU needs %s; add its folder to LD_LIBRARY_PATH, or take the "
                        "cpu back end",
                        fp4_cublas() ? CUSOLVER : FP4_CUBLAS_SONAME);
    *solver = exchange_kept(queue->device, nullptr);
    if (!*solver) *solver = static_cast<fp4_solver *>(calloc(1, sizeof **solver));
    if (!*solver) return fp4_fail(err, FP4_ERR_MEMORY, "out of host memory");
    bind(*solver, queue);
    const fp4_status status = fp4_gpu_finish(queue, err);
    if (status) fp4_solver_close(*solver);
    return status;
}

void fp4_solver_give_back(fp4_solver *solver)
{
    fp4_solver_close(exchange_kept(solver->queue->device, solver));
}

void fp4_solver_close(fp4_solver *solver)
{
    if (!solver) return;
    if (solver->blas) FP4_BLAS(cublasDestroy_v2)(solver->blas);
    if (solver->lapack) LAPACK(cusolverDnDestroy)(solver->lapack);
    free(solver);
}

void fp4_solver_add_squares(fp4_solver *solver, const fp4_bf16 *x, int rows, int k, float *sums)
{
    fp4_blas_check(solver->queue, FP4_BLAS_AS(fp4_blas_gemm, cublasGemmEx)(
                                      solver->blas, CUBLAS_OP_N, CUBLAS_OP_T, k, k, rows, &ONE, x,
                                      CUDA_R_16BF, k, x, CUDA_R_16BF, k, &ONE, sums, CUDA_R_32F, k,
                                      CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

void fp4_solver_add_product(fp4_solver *solver, int m, int n, int k, const float *a, const float *b,
                            float *c, int stride)
{
    fp4_blas_check(solver->queue,
                   FP4_BLAS(cublasSgemm_v2)(solver->blas, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &ONE,
                                            b, stride, a, stride, &ONE, c, stride));
}

fp4_status fp4_solver_factor(fp4_solver *solver, float *matrix, int k, bool *factored,
                             fp4_error *err)
{
    fp4_queue *queue = solver->queue;
    const fp4_device *device = queue->device;
    size_t device_bytes = 0, host_bytes = 0;
    check(queue, LAPACK(cusolverDnXpotrf_bufferSize)(solver->lapack, nullptr,
                                                     CUBLAS_FILL_MODE_LOWER, k, CUDA_R_32F, matrix,
                                                     k, CUDA_R_32F, &device_bytes, &host_bytes));
    const fp4_scoped_memory room(device, FP4_ALIGNMENT + int64_t(device_bytes));
    if (!room.start) return room.refuse(err);
    void *host = calloc(host_bytes + 1, 1);
    if (!host) return fp4_fail(err, FP4_ERR_MEMORY, "out of host memory");
    check(queue,
          LAPACK(cusolverDnXpotrf)(solver->lapack, nullptr, CUBLAS_FILL_MODE_LOWER, k, CUDA_R_32F,
                                   matrix, k, CUDA_R_32F, room.at<void>(FP4_ALIGNMENT),
                                   device_bytes, host, host_bytes, room.at<int>(0)));
    int info = 0;
    fp4_status status = fp4_gpu_finish(queue, err);
    if (!status) status = device->backend->download(device, &info, room.start, sizeof info, err);
    free(host);
    *factored = info == 0;
    return status;
}
