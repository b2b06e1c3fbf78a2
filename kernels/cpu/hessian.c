/* Tiles have a fixed size and LAPACK runs on one thread, so every bit of the factors is the same on
 * any number of threads. */
#include "kernels/cpu/hessian.h"

#include <cblas.h>
#include <stdlib.h>

/* LAPACK's Cholesky factorization, which OpenBLAS has. The last argument is Fortran's length. */
void spotrf_(const char *triangle, const int *n, float *matrix, const int *stride, int *info,
             size_t length);

enum { TILE = 384, TOKENS_PER_STEP = 1024 };

/* Not malloc(), whose failure ends the runner. */
static void *take(int64_t count, size_t size)
{
    void *memory = NULL;
    return posix_memalign(&memory, 64, count * size) == 0 ? memset(memory, 0, count * size) : NULL;
}

FP4_VECTORIZED static void widen_scaled(const fp4_bf16 *from, int64_t count, float scale, float *to)
{
    for (int64_t i = 0; i < count; i++) to[i] = fp4_from_bf16(from[i]) * scale;
}

/* Adds x^T x to a tile of the lower triangle. */
static void add_tile(const float *x, int tokens, int k, int top, int left, float *sums)
{
    const int rows = (int)fp4_min(TILE, k - top);
    float *tile = sums + (int64_t)top * k + left;
    if (top == left)
        cblas_ssyrk(CblasRowMajor, CblasLower, CblasTrans, rows, tokens, 1, x + top, k, 1, tile, k);
    if (top > left)
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, rows, TILE, tokens, 1, x + top, k,
                    x + left, k, 1, tile, k);
}

/* `x` is zeroed room for one step's tokens. */
static void sum_products(fp4_queue *queue, const fp4_matrix *tokens, float scale, int k, float *x,
                         float *sums)
{
    const int across = (int)fp4_ceil_div(k, TILE);
    for (int64_t first = 0; first < tokens->rows; first += TOKENS_PER_STEP) {
        const int count = (int)fp4_min(TOKENS_PER_STEP, tokens->rows - first);
#pragma omp parallel num_threads(fp4_cpu_threads(queue, (int64_t)count *k))
        {
#pragma omp for
            for (int64_t row = 0; row < count; row++)
                widen_scaled(tokens->values + (first + row) * tokens->stride, tokens->k, scale,
                             x + row * k);
#pragma omp for schedule(dynamic)
            for (int tile = 0; tile < across * across; tile++)
                add_tile(x, count, k, tile / across * TILE, tile % across * TILE, sums);
        }
        fp4_cpu_note_progress(queue);
    }
}

/* Returns whether it could. LAPACK is column-major, so its upper triangle is our lower one. */
static bool factor(const float *sums, fp4_gptq_survey survey, fp4_hessian *hessian)
{
    const int64_t k = hessian->k;
    const int *columns = hessian->columns;
    float *lower = hessian->feedback;
    for (int64_t i = 0; i < k; i++) {
        for (int64_t j = 0; j <= i; j++)
            lower[i * k + j] =
                survey.norm *
                sums[fp4_max(columns[i], columns[j]) * k + fp4_min(columns[i], columns[j])];
        lower[i * k + i] += survey.damping;
    }
    int info = 0;
    spotrf_("U", &hessian->k, lower, &hessian->k, &info, 1);
    if (info != 0) return false;
    for (int64_t i = 0; i < k; i++) hessian->cost[i] = lower[i * k + i];
    for (int64_t i = 0; i < k; i++)
        for (int64_t j = 0; j < i; j++) lower[i * k + j] /= hessian->cost[j];
    for (int64_t i = 0; i < k; i++) hessian->cost[i] *= hessian->cost[i];
    return true;
}

/* Without factors no error is fed back, and every column counts alike. */
static void factor_or_fall_back(const float *sums, fp4_fitting *fitting, fp4_hessian *hessian)
{
    const int64_t k = hessian->k;
    float *energy = hessian->cost; /* for the while */
    for (int64_t c = 0; c < k; c++) energy[c] = sums[c * k + c];
    const fp4_gptq_survey survey = fp4_gptq_order(energy, fitting->tokens.rows, fitting->tokens.k,
                                                  fitting->matrices->to.format, hessian->columns);
    fitting->fallbacks |= survey.fallbacks;
    if (survey.norm > 0 && factor(sums, survey, hessian)) return;
    if (survey.norm > 0) fitting->fallbacks |= FP4_FIT_NOT_FACTORED;
    memset(hessian->feedback, 0, k * k * sizeof(float));
    for (int64_t i = 0; i < k; i++) hessian->cost[i] = 1;
}

fp4_status fp4_hessian_factor(fp4_queue *queue, fp4_fitting *fitting, fp4_hessian *hessian,
                              fp4_error *err)
{
    const fp4_matrix *tokens = &fitting->tokens;
    const int64_t k = fp4_round_up(tokens->k, fp4_block_size(fitting->matrices->to.format));
    *hessian = (fp4_hessian){(int)k, take(k, sizeof(int)), take(k * k, sizeof(float)),
                             take(k, sizeof(float))};
    float *sums = take(k * k, sizeof *sums), *x = take(TOKENS_PER_STEP * k, sizeof *x);
    fp4_status status = FP4_OK;
    if (!(hessian->columns && hessian->feedback && hessian->cost && sums && x)) {
        status = fp4_fail(err, FP4_ERR_MEMORY,
                          "GPTQ needs %lld MiB of host memory for K = %lld; give the process more",
                          (long long)(2 * k * k * (int64_t)sizeof(float) >> 20), (long long)k);
    } else {
        sum_products(queue, tokens, fp4_gptq_token_scale(fitting->token_amax), (int)k, x, sums);
        factor_or_fall_back(sums, fitting, hessian);
    }
    free(x);
    free(sums);
    return status;
}

void fp4_hessian_free(fp4_hessian *hessian)
{
    free(hessian->columns);
    free(hessian->feedback);
    free(hessian->cost);
}
