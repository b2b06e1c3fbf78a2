/* GPTQ: rounds the weights a column at a time, and lets the later columns make up for each error.
 *
 * Rows are independent. A thread takes a tile of them and keeps it transposed, so that every loop
 * over rows is a vector. */
#include <cblas.h>
#include <omp.h>

#include "kernels/cpu/hessian.h"

enum { ROWS = 64, STEP = FP4_GPTQ_STEP, PANEL = FP4_GPTQ_PANEL };

typedef float lanes[ROWS];

typedef struct {
    const fp4_hessian *hessian;
    fp4_matrix to; /* only the tile's rows */
    int64_t blocks;

    /* For each place. They are divided by the tensor scale, or by the row's largest MXFP4 scale. */
    lanes *errors;  /* the weights, less what they were rounded to once they have been */
    lanes *targets; /* the weights, plus the feedback so far */
    int top_bytes[ROWS];
} tile;

/* One way to round a step. */
typedef struct {
    lanes units[STEP];  /* what the code for 1 stands for */
    lanes levels[STEP]; /* the codes' values */
    lanes cost;
} trial;

static const float *feedback_at(const tile *self, int from, int to)
{
    return self->hessian->feedback + (int64_t)from * self->hessian->k + to;
}

FP4_HOST_DEVICE void feed_within_step(const tile *self, int first, int j, const lanes error,
                                      lanes x[STEP])
{
    const float *shares = feedback_at(self, first + j, first);
    for (int i = 0; i < j; i++) {
        const float share = shares[i];
#pragma omp simd
        for (int r = 0; r < ROWS; r++) x[i][r] += share * error[r];
    }
}

FP4_VECTORIZED static void round_step(const tile *self, int first, trial *restrict out)
{
    lanes x[STEP], error;
    memcpy(x, self->targets + first, sizeof x);
    memset(out->cost, 0, sizeof out->cost);
    for (int j = STEP - 1; j >= 0; j--) {
        const float cost = self->hessian->cost[first + j], *weights = self->errors[first + j];
#pragma omp simd
        for (int r = 0; r < ROWS; r++) {
            out->levels[j][r] = fp4_gptq_level(x[j][r] / out->units[j][r]);
            const float value = out->levels[j][r] * out->units[j][r], miss = x[j][r] - value;
            out->cost[r] += cost * miss * miss;
            error[r] = weights[r] - value;
        }
        feed_within_step(self, first, j, error, x);
    }
}

/* The largest magnitude among the values that the step would get if it needed no rounding. */
FP4_VECTORIZED static void find_maxima(const tile *self, int first, float *restrict amax)
{
    lanes x[STEP], error;
    memcpy(x, self->targets + first, sizeof x);
    memset(amax, 0, sizeof(lanes));
    for (int j = STEP - 1; j >= 0; j--) {
        for (int r = 0; r < ROWS; r++) {
            amax[r] = fabsf(x[j][r]) > amax[r] ? fabsf(x[j][r]) : amax[r];
            error[r] = self->errors[first + j][r] - x[j][r];
        }
        feed_within_step(self, first, j, error, x);
    }
}

FP4_VECTORIZED static void set_nvfp4_units(const int bytes[ROWS], trial *out)
{
    for (int r = 0; r < ROWS; r++) out->units[0][r] = fp4_from_e4m3(bytes[r]);
    for (int j = 1; j < STEP; j++) memcpy(out->units[j], out->units[0], sizeof(lanes));
}

static uint8_t *scale_at(const tile *self, int row, int place)
{
    return self->to.scales + row * self->blocks +
           self->hessian->columns[place] / fp4_block_size(self->to.format);
}

/* Each row takes the scale under which its block, rounded with feedback, costs least. */
static void search_nvfp4_scales(const tile *self, int first, trial *out)
{
    lanes amax, least;
    int plain[ROWS], bytes[ROWS], best[ROWS];
    find_maxima(self, first, amax);
    for (int r = 0; r < ROWS; r++) plain[r] = (int)fp4_nvfp4_scale(amax[r], 1);
    for (int i = 0; i < FP4_GPTQ_TRIALS; i++) {
        for (int r = 0; r < ROWS; r++) bytes[r] = fp4_gptq_tried_scale(plain[r], i);
        set_nvfp4_units(bytes, out);
        round_step(self, first, out);
        for (int r = 0; r < ROWS; r++)
            if (i == 0 || out->cost[r] < least[r]) least[r] = out->cost[r], best[r] = bytes[r];
    }
    set_nvfp4_units(best, out);
    for (int r = 0; r < self->to.rows; r++) *scale_at(self, r, first) = (uint8_t)best[r];
}

static void take_mxfp4_scales(const tile *self, int first, trial *out)
{
    for (int j = 0; j < STEP; j++)
        for (int r = 0; r < ROWS; r++)
            out->units[j][r] =
                r < self->to.rows
                    ? fp4_gptq_mxfp4_unit(*scale_at(self, r, first + j), self->top_bytes[r])
                    : 1;
}

static void keep_step(const tile *self, int first, const trial *chosen)
{
    const int64_t row_bytes = fp4_code_bytes(self->to.format, self->blocks);
    for (int j = 0; j < STEP; j++) {
        const int column = self->hessian->columns[first + j];
        for (int r = 0; r < self->to.rows; r++) {
            const float level = chosen->levels[j][r];
            const uint32_t code = fp4_gptq_code(level);
            self->to.codes[r * row_bytes + column / 2] |= (uint8_t)(code << column % 2 * 4);
            self->errors[first + j][r] -= level * chosen->units[j][r];
        }
    }
}

/* From the places in [first, end) to those in [lowest, first). */
static void feed_back(const tile *self, int lowest, int first, int end)
{
    if (lowest < first)
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, first - lowest, ROWS, end - first, 1,
                    feedback_at(self, first, lowest), self->hessian->k, self->errors[first], ROWS,
                    1, self->targets[lowest], ROWS);
}

static void round_tile(const tile *self)
{
    trial step;
    for (int end = self->hessian->k; end > 0; end -= PANEL) {
        const int lowest = (int)fp4_max(end - PANEL, 0);
        for (int first = end - STEP; first >= lowest; first -= STEP) {
            if (self->to.format == FP4_NVFP4)
                search_nvfp4_scales(self, first, &step);
            else
                take_mxfp4_scales(self, first, &step);
            round_step(self, first, &step);
            keep_step(self, first, &step);
            feed_back(self, lowest, first, first + STEP);
        }
        feed_back(self, 0, lowest, end);
    }
}

/* Writes a row's plain scales, and gives the largest. */
static int set_mxfp4_scales(const fp4_bf16 *row, int64_t k, uint8_t *scales)
{
    int top = 0;
    for (int64_t at = 0; at < k; at += FP4_MXFP4_BLOCK, scales++) {
        const fp4_range range = fp4_cpu_scan_row(row + at, fp4_min(FP4_MXFP4_BLOCK, k - at));
        *scales = (uint8_t)fp4_mxfp4_scale(fp4_from_bf16(range.amax));
        top = (int)fp4_max(top, *scales);
    }
    return top;
}

static void load_tile(tile *self, const fp4_fitted_matrix *matrix, int64_t first_row)
{
    const fp4_matrix *from = &matrix->from;
    const int *columns = self->hessian->columns, k = self->hessian->k;
    memset(self->errors, 0, k * sizeof(lanes));
    for (int r = 0; r < self->to.rows; r++) {
        const fp4_bf16 *row = from->values + (first_row + r) * from->stride;
        double norm = 1.0 / matrix->tensor_scale;
        if (self->to.format == FP4_MXFP4) {
            self->top_bytes[r] = set_mxfp4_scales(row, from->k, self->to.scales + r * self->blocks);
            norm = ldexp(1, 127 - self->top_bytes[r]);
        }
        for (int place = 0; place < k; place++)
            if (columns[place] < from->k)
                self->errors[place][r] = (float)(norm * fp4_from_bf16(row[columns[place]]));
    }
    memcpy(self->targets, self->errors, k * sizeof(lanes));
}

static void fit_tile(const fp4_hessian *hessian, const fp4_fitted_matrix *matrix, int64_t first_row,
                     lanes *scratch)
{
    const fp4_format format = matrix->to.format;
    tile self = {hessian, matrix->to, fp4_row_blocks(format, hessian->k), scratch,
                 scratch + hessian->k};
    self.to.rows = fp4_min(ROWS, self.to.rows - first_row);
    self.to.codes += fp4_code_bytes(format, first_row * self.blocks);
    self.to.scales += first_row * self.blocks;
    memset(self.to.codes, 0, fp4_code_bytes(format, self.to.rows * self.blocks));
    load_tile(&self, matrix, first_row);
    round_tile(&self);
}

static fp4_status fit_matrix(fp4_queue *queue, const fp4_hessian *hessian,
                             const fp4_fitted_matrix *matrix, fp4_error *err)
{
    const fp4_device *device = queue->device;
    const int64_t tiles = fp4_ceil_div(matrix->from.rows, ROWS), each = 2L * hessian->k;
    const int workers = (int)fp4_max(fp4_min(device->processors, tiles), 1);
    lanes *scratch = device->backend->alloc(device, workers * each * sizeof(lanes));
    if (!scratch)
        return fp4_fail(err, FP4_ERR_MEMORY, "GPTQ ran out of host memory; give the process more");
#pragma omp parallel for num_threads(workers) schedule(dynamic)
    for (int64_t i = 0; i < tiles; i++) {
        fit_tile(hessian, matrix, i * ROWS, scratch + omp_get_thread_num() * each);
        fp4_cpu_note_progress(queue);
    }
    device->backend->release(device, scratch);
    return FP4_OK;
}

fp4_status fp4_cpu_fit(fp4_queue *queue, fp4_fitting *fitting, fp4_error *err)
{
    fp4_hessian hessian;
    fp4_status status = fp4_hessian_factor(queue, fitting, &hessian, err);
    for (int i = 0; !status && i < fitting->count; i++)
        status = fit_matrix(queue, &hessian, &fitting->matrices[i], err);
    fp4_hessian_free(&hessian);
    return status;
}
