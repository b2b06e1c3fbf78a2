/* GPTQ on NVIDIA's GPUs, with cuBLAS and cuSOLVER. */
#ifndef FP4_KERNELS_GPU_CUDA_SOLVER_H
#define FP4_KERNELS_GPU_CUDA_SOLVER_H

#include "kernels/gpu/runtime.h"

/* As kernels/backend.h describes fit(). */
fp4_status fp4_cuda_fit(fp4_queue *queue, fp4_fitting *fitting, fp4_error *err);

/* The two libraries' handles, bound to a queue. One thread has them at a time. Their failures are
 * kept in the queue. */
struct fp4_solver;
fp4_status fp4_solver_take(fp4_queue *queue, fp4_solver **solver, fp4_error *err);
void fp4_solver_give_back(fp4_solver *solver);
void fp4_solver_close(fp4_solver *solver); /* takes NULL too */

/* sums[k][k] += x^T x, for x[rows][k]. */
void fp4_solver_add_squares(fp4_solver *solver, const fp4_bf16 *x, int rows, int k, float *sums);

/* c[m][n] += a[m][k] b[k][n]. All three have rows of `stride`. */
void fp4_solver_add_product(fp4_solver *solver, int m, int n, int k, const float *a, const float *b,
                            float *c, int stride);

/* Replaces the upper triangle by U, where matrix = U^T U, and waits. */
fp4_status fp4_solver_factor(fp4_solver *solver, float *matrix, int k, bool *factored,
                             fp4_error *err);

/* Device memory that lasts as long as a scope. */
struct fp4_scoped_memory {
    const fp4_device *device;
    int64_t bytes;
    uint8_t *start;

    fp4_scoped_memory(const fp4_device *on, int64_t size)
        : device(on), bytes(size), start(static_cast<uint8_t *>(on->backend->alloc(on, size)))
    {
    }
    fp4_scoped_memory(const fp4_scoped_memory &) = delete;
    ~fp4_scoped_memory() { device->backend->release(device, start); }

    template <class T>
    T *at(int64_t offset) const
    {
        return reinterpret_cast<T *>(start + offset);
    }

    fp4_status refuse(fp4_error *err) const
    {
        return fp4_fail(err, FP4_ERR_MEMORY, "GPTQ needs %lld MiB more than %s has free; free some",
                        static_cast<long long>(bytes >> 20) + 1, device->name);
    }
};

/* Fills a Hessian whose `k` and arrays are set, in device memory. */
fp4_status fp4_cuda_factor_hessian(fp4_queue *queue, fp4_solver *solver, fp4_fitting *fitting,
                                   const fp4_hessian &hessian, fp4_error *err);

#endif
