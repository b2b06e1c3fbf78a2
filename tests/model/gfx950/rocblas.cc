/* A stand-in for rocBLAS. It works out each small product at once, by the manual's column-major
 * rules, and appends the result, as fp32, to the file that MODEL_BLAS_RESULTS names. */
#include <cstdlib>
#include <fstream>

#include "quant/number.h"

namespace
{

constexpr int SUCCESS = 0, INVALID_HANDLE = 1, NOT_IMPLEMENTED = 2;
constexpr int AS_IS = 111, F32 = 151, BF16 = 168;

struct handle {
    const void *stream;
};

struct matrix {
    const fp4_bf16 *values;
    int operation;
    int64_t leading;

    float at(int64_t row, int64_t column) const
    {
        return fp4_from_bf16(
            values[operation == AS_IS ? row + column * leading : column + row * leading]);
    }
};

} // namespace

#pragma GCC visibility push(default)
extern "C" {

int rocblas_create_handle(void **made)
{
    *made = new handle();
    return SUCCESS;
}

int rocblas_destroy_handle(void *old)
{
    delete static_cast<handle *>(old);
    return SUCCESS;
}

int rocblas_set_stream(void *of, const void *stream)
{
    static_cast<handle *>(of)->stream = stream;
    return SUCCESS;
}

int rocblas_gemm_ex(void *on, int a_operation, int b_operation, int m, int n, int k,
                    const float *alpha, const fp4_bf16 *a, int a_type, int lda, const fp4_bf16 *b,
                    int b_type, int ldb, const float *beta, const void *c, int c_type, int ldc,
                    void *d, int d_type, int ldd, int compute_type, int algorithm, int solution,
                    uint32_t flags)
{
    if (!static_cast<handle *>(on)->stream) return INVALID_HANDLE;
    if (a_type != BF16 || b_type != BF16 || c_type != BF16 || d_type != BF16 ||
        compute_type != F32 || *beta != 0 || !c || !d || ldc < m || ldd < m || algorithm ||
        solution || flags)
        return NOT_IMPLEMENTED;
    const char *path = getenv("MODEL_BLAS_RESULTS");
    if (!path || int64_t{m} * n > 1 << 16) return SUCCESS;
    std::ofstream results(path, std::ios::app | std::ios::binary);
    const matrix left = {a, a_operation, lda}, right = {b, b_operation, ldb};
    for (int at = 0; at < m * n; at++) {
        float sum = 0;
        for (int i = 0; i < k; i++) sum += *alpha * left.at(at % m, i) * right.at(i, at / m);
        results.write(reinterpret_cast<const char *>(&sum), sizeof sum);
    }
    return SUCCESS;
}
}
#pragma GCC visibility pop
