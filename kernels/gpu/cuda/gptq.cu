/* GPTQ: rounds the weights a column at a time, and lets the later columns make up for each error.
 *
 * Rows are independent, and each has half a warp. A lane keeps one place of every step, and tries
 * one of NVFP4's scales on the whole step. */
#include "kernels/gpu/cuda/solver.h"

namespace
{

constexpr int THREADS = 128, STEP = FP4_GPTQ_STEP;
constexpr int64_t VALUES_AT_ONCE = 1 << 26;

/* Some rows of a matrix. */
struct slab {
    fp4_hessian hessian;
    fp4_fitted_matrix matrix;
    int64_t blocks; /* in a row */

    /* [rows][places]. They are divided by the tensor scale, or by the row's largest MXFP4 scale. */
    float *errors;  /* the weights, less what they were rounded to once they have been */
    float *targets; /* the weights, plus the feedback so far */
    int *top_bytes; /* [rows] */
};

/* Writes a row's plain scales, and gives the largest to the whole block of threads. */
FP4_DEVICE int set_mxfp4_scales(const fp4_bf16 *row, int64_t k, uint8_t *scales)
{
    __shared__ int top;
    if (threadIdx.x == 0) top = 0;
    __syncthreads();
    for (int64_t block = threadIdx.x; block * FP4_MXFP4_BLOCK < k; block += THREADS) {
        float amax = 0;
        for (int64_t c = block * FP4_MXFP4_BLOCK; c < fp4_min((block + 1) * FP4_MXFP4_BLOCK, k);
             c++)
            amax = fmaxf(amax, fabsf(fp4_from_bf16(row[c])));
        scales[block] = uint8_t(fp4_mxfp4_scale(amax));
        atomicMax(&top, int(scales[block]));
    }
    __syncthreads();
    return top;
}

/* A block for each row. */
__global__ void load_rows(const slab self)
{
    const fp4_matrix &from = self.matrix.from, &to = self.matrix.to;
    const int64_t r = blockIdx.x, k = self.hessian.k;
    const fp4_bf16 *row = from.values + r * from.stride;
    double norm = 1.0 / self.matrix.tensor_scale;
    if (to.format == FP4_MXFP4) {
        const int top = set_mxfp4_scales(row, from.k, to.scales + r * self.blocks);
        if (threadIdx.x == 0) self.top_bytes[r] = top;
        norm = ldexp(1.0, 127 - top);
    }
    for (int64_t place = threadIdx.x; place < k; place += THREADS) {
        const int column = self.hessian.columns[place];
        self.errors[r * k + place] = self.targets[r * k + place] =
            column < from.k ? float(norm * fp4_from_bf16(row[column])) : 0;
    }
}

FP4_DEVICE int own_lane()
{
    return int(threadIdx.x % STEP);
}

template <class T>
FP4_DEVICE T from_lane(T value, int lane)
{
    return __shfl_sync(0xFFFFU << (threadIdx.x & STEP), value, lane, STEP);
}

/* Every lane has the whole step. */
struct step {
    float weights[STEP], targets[STEP];
    const float *feedback, *cost; /* from its first place */
    int k;

    /* rounded(j, x) gives the value for place j, which the feedback has moved to x. */
    template <class Rounding>
    FP4_DEVICE void sweep(Rounding rounded) const
    {
        float x[STEP];
#pragma unroll
        for (int j = 0; j < STEP; j++) x[j] = targets[j];
#pragma unroll
        for (int j = STEP - 1; j >= 0; j--) {
            const float error = weights[j] - rounded(j, x[j]);
#pragma unroll
            for (int i = 0; i < j; i++) x[i] = fmaf(__ldg(feedback + j * k + i), error, x[i]);
        }
    }
};

/* The scale under which the block, rounded with feedback, costs least. */
FP4_DEVICE int search_nvfp4_scale(const step &own)
{
    float amax = 0, cost = 0;
    own.sweep([&](int, float x) { return amax = fmaxf(amax, fabsf(x)), x; });
    const int plain = int(fp4_nvfp4_scale(amax, 1));
    const int trial = min(own_lane(), FP4_GPTQ_TRIALS - 1);
    const float unit = fp4_from_e4m3(fp4_gptq_tried_scale(plain, trial));
    own.sweep([&](int j, float x) {
        const float value = fp4_gptq_level(x / unit) * unit;
        cost += own.cost[j] * (x - value) * (x - value);
        return value;
    });
    uint64_t best = uint64_t{fp4_bits(cost)} << 32 | trial;
#pragma unroll
    for (int mask = 1; mask < STEP; mask *= 2) best = min(best, from_lane(best, own_lane() ^ mask));
    return fp4_gptq_tried_scale(plain, int(best % STEP));
}

/* What the code for 1 stands for at the lane's own place. */
FP4_DEVICE float choose_unit(const slab &self, int64_t row, int column, const step &own)
{
    const fp4_matrix &to = self.matrix.to;
    uint8_t *scales = to.scales + row * self.blocks;
    if (to.format == FP4_MXFP4)
        return fp4_gptq_mxfp4_unit(scales[column / FP4_MXFP4_BLOCK], self.top_bytes[row]);
    const int byte = search_nvfp4_scale(own);
    if (own_lane() == 0) scales[column / FP4_NVFP4_BLOCK] = uint8_t(byte);
    return fp4_from_e4m3(byte);
}

/* Gives the error at the lane's own place. */
FP4_DEVICE float round_step(const slab &self, int64_t row, int first)
{
    const fp4_hessian &hessian = self.hessian;
    const int64_t at = row * hessian.k + first + own_lane();
    const float weight = self.errors[at], target = self.targets[at];
    step own = {.feedback = hessian.feedback + int64_t{first} * (hessian.k + 1),
                .cost = hessian.cost + first,
                .k = hessian.k};
#pragma unroll
    for (int j = 0; j < STEP; j++)
        own.weights[j] = from_lane(weight, j), own.targets[j] = from_lane(target, j);
    const int column = hessian.columns[first + own_lane()];
    const float own_unit = choose_unit(self, row, column, own);
    float own_level = 0;
    own.sweep([&](int j, float x) {
        const float unit = from_lane(own_unit, j), level = fp4_gptq_level(x / unit);
        if (j == own_lane()) own_level = level;
        return level * unit;
    });
    auto *words = reinterpret_cast<uint32_t *>(self.matrix.to.codes);
    atomicOr(words + (row * hessian.k + column) / 8, fp4_gptq_code(own_level) << column % 8 * 4);
    return self.errors[at] = weight - own_level * own_unit;
}

/* Rounds the places in [lowest, end), and feeds their errors back among them. */
__global__ __launch_bounds__(THREADS) void round_panel(const slab self, int lowest, int end)
{
    const int64_t row = (int64_t{blockIdx.x} * THREADS + threadIdx.x) / STEP, k = self.hessian.k;
    if (row >= self.matrix.to.rows) return;
    for (int first = end - STEP; first >= lowest; first -= STEP) {
        const float own_error = round_step(self, row, first);
        float errors[STEP];
#pragma unroll
        for (int j = 0; j < STEP; j++) errors[j] = from_lane(own_error, j);
        for (int place = lowest + own_lane(); place < first; place += STEP) {
            const float *shares = self.hessian.feedback + first * k + place;
            float target = self.targets[row * k + place];
#pragma unroll
            for (int j = 0; j < STEP; j++) target = fmaf(__ldg(shares + j * k), errors[j], target);
            self.targets[row * k + place] = target;
        }
    }
}

void fit_slab(fp4_queue *queue, fp4_solver *solver, const slab &self)
{
    const fp4_matrix &to = self.matrix.to;
    const int rows = int(to.rows), k = self.hessian.k;
    queue->device->backend->fill(queue, to.codes, 0, fp4_code_bytes(to.format, rows * self.blocks));
    fp4_gpu_launch(queue, "loading rows", load_rows, rows, THREADS, self);
    for (int end = k; end > 0; end -= FP4_GPTQ_PANEL) {
        const int lowest = int(fp4_max(end - FP4_GPTQ_PANEL, 0));
        fp4_gpu_launch(queue, "rounding a panel", round_panel,
                       unsigned(fp4_ceil_div(rows, THREADS / STEP)), THREADS, self, lowest, end);
        if (lowest > 0)
            fp4_solver_add_product(solver, rows, lowest, end - lowest, self.errors + lowest,
                                   self.hessian.feedback + int64_t{lowest} * k, self.targets, k);
    }
}

fp4_fitted_matrix rows_of(fp4_fitted_matrix matrix, int64_t first, int64_t most, int64_t blocks)
{
    matrix.from.rows = matrix.to.rows = fp4_min(most, matrix.to.rows - first);
    matrix.from.values += first * matrix.from.stride;
    matrix.to.codes += fp4_code_bytes(matrix.to.format, first * blocks);
    matrix.to.scales += first * blocks;
    return matrix;
}

fp4_status fit_matrices(fp4_queue *queue, fp4_solver *solver, const fp4_fitting &fitting,
                        const fp4_hessian &hessian, fp4_error *err)
{
    const int64_t k = hessian.k, blocks = fp4_row_blocks(fitting.matrices->to.format, k);
    int64_t most = 1;
    for (int i = 0; i < fitting.count; i++) most = fp4_max(most, fitting.matrices[i].to.rows);
    most = fp4_min(most, VALUES_AT_ONCE / k);
    const int64_t each = most * k * int64_t{sizeof(float)};
    const fp4_scoped_memory room(queue->device, 2 * each + most * int64_t{sizeof(int)});
    if (!room.start) return room.refuse(err);
    for (int i = 0; i < fitting.count; i++)
        for (int64_t first = 0; first < fitting.matrices[i].to.rows; first += most)
            fit_slab(queue, solver,
                     {hessian, rows_of(fitting.matrices[i], first, most, blocks), blocks,
                      room.at<float>(0), room.at<float>(each), room.at<int>(2 * each)});
    return fp4_gpu_finish(queue, err);
}

} // namespace

fp4_status fp4_cuda_fit(fp4_queue *queue, fp4_fitting *fitting, fp4_error *err)
{
    const int64_t k = fp4_round_up(fitting->tokens.k, fp4_block_size(fitting->matrices->to.format));
    const fp4_scoped_memory room(queue->device, (k + 2) * k * int64_t{sizeof(float)});
    if (!room.start) return room.refuse(err);
    const fp4_hessian hessian = {int(k), room.at<int>(4 * k * k), room.at<float>(0),
                                 room.at<float>(4 * k * (k + 1))};
    fp4_solver *solver = nullptr;
    fp4_status status = fp4_solver_take(queue, &solver, err);
    if (status) return status;
    status = fp4_cuda_factor_hessian(queue, solver, fitting, hessian, err);
    if (!status) status = fit_matrices(queue, solver, *fitting, hessian, err);
    fp4_solver_give_back(solver);
    return status;
}
