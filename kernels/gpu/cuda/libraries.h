/* cuBLAS, opened on first use: it is half a gigabyte that most runs need not load. */
#ifndef FP4_KERNELS_GPU_CUDA_LIBRARIES_H
#define FP4_KERNELS_GPU_CUDA_LIBRARIES_H

#include <cublas_v2.h>
#include <dlfcn.h>

#include "kernels/gpu/runtime.h"

#define FP4_AS_TEXT(words) #words
#define FP4_SONAME(name, major) "lib" #name ".so." FP4_AS_TEXT(major)
#define FP4_CUBLAS_SONAME FP4_SONAME(cublas, CUBLAS_VER_MAJOR)

inline void *fp4_cublas()
{
    static void *const opened = dlopen(FP4_CUBLAS_SONAME, RTLD_LAZY);
    return opened;
}

/* The header overloads some names for C++; this picks the C function, which has a compute type. */
template <class... Rest>
using fp4_blas_product = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t,
                                            int, int, int, const void *, Rest...);
using fp4_blas_gemm =
    fp4_blas_product<const void *, cudaDataType, int, const void *, cudaDataType, int, const void *,
                     void *, cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t>;

#define FP4_BLAS_AS(type, name) reinterpret_cast<type>(dlsym(fp4_cublas(), #name))
#define FP4_BLAS(name) FP4_BLAS_AS(decltype(&(name)), name)

inline void fp4_blas_check(fp4_queue *queue, cublasStatus_t result)
{
    if (result && !queue->failure.text[0])
        fp4_error_set(&queue->failure, "cuBLAS failed on %s: %s", queue->device->uuid,
                      FP4_BLAS(cublasGetStatusString)(result));
}

#endif
