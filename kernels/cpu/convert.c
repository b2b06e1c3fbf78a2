/* The CPU's quantizer for any recipe, and its measures of error. */
#include "kernels/converted.h"
#include "kernels/cpu/cpu.h"

enum { CHUNK = FP4_MOST_HADAMARD, ROWS_PER_PROGRESS = 256 };

/* What lies outside the matrix reads as zero. */
FP4_VECTORIZED static void load(const fp4_matrix *from, int64_t row, int64_t column, int hadamard,
                                float x[CHUNK])
{
    const int64_t count = row < from->rows ? fp4_max(fp4_min(CHUNK, from->k - column), 0) : 0;
    memset(x, 0, CHUNK * sizeof *x);
    if (count > 0) fp4_cpu_widen(from->values + row * from->stride + column, count, x);
    if (!hadamard) return;
    fp4_rotation_begin(x, CHUNK, hadamard);
    for (int bit = 2; bit < hadamard; bit *= 2) fp4_butterfly(x, CHUNK, bit);
    fp4_rotation_end(x, CHUNK, hadamard);
}

uint32_t fp4_cpu_rotated_amax(const fp4_matrix *matrix, int64_t row, int hadamard)
{
    float amax = 0, x[CHUNK];
    for (int64_t column = 0; column < matrix->k; column += CHUNK) {
        load(matrix, row, column, hadamard, x);
        amax = fmaxf(amax, fp4_largest(x, CHUNK));
    }
    return fp4_to_bf16(amax);
}

typedef struct {
    const fp4_matrix *from, *to;
    int hadamard;
} task;

/* `rows` neighbouring rows, which share their scales. */
FP4_HOST_DEVICE void convert_rows(const task *work, int64_t first_row, fp4_format format, int rows,
                                  fp4_choice (*choose)(fp4_block))
{
    const int size = fp4_block_size(format);
    const fp4_matrix *to = work->to;
    for (int64_t column = 0; column < to->k; column += CHUNK) {
        float x[FP4_TILE_ROWS][CHUNK], tile[FP4_TILE_ROWS * FP4_SPAN];
        for (int r = 0; r < rows; r++)
            load(work->from, first_row + r, column, work->hadamard, x[r]);
        for (int first = 0; first < CHUNK && column + first < to->k; first += size) {
            for (int r = 0; r < rows; r++)
                memcpy(&tile[r * size], &x[r][first], size * sizeof *tile);
            const fp4_choice choice = choose((fp4_block){
                tile, rows * size, fp4_largest(tile, rows * size), to->scaling->tensor});
            for (int r = 0; r < rows && first_row + r < to->rows; r++)
                fp4_store_block(format, to, first_row + r, column + first, &x[r][first], choice);
        }
    }
}

static void convert_row(const task *work, int64_t row)
{
#define CASE(rule, name, format, rows, for_inputs, tensor, top, choose)                            \
    case FP4_RULE_##rule:                                                                          \
        if (row % (rows) == 0) convert_rows(work, row, format, rows, choose);                      \
        return;
    switch (work->to->rule) {
        FP4_RECIPES(CASE)
    default: break;
    }
    for (int64_t column = 0; column < work->to->k; column += CHUNK) {
        float x[CHUNK];
        load(work->from, row, column, work->hadamard, x);
        for (int first = 0; first < CHUNK; first += FP4_SPAN)
            fp4_store_wide(work->to, row, column + first, x + first);
    }
}

void fp4_cpu_convert(fp4_queue *queue, const fp4_operand *from, const fp4_operand *to, int hadamard)
{
    queue->launches++;
    for (int i = 0; i < from->count; i++) {
        const fp4_matrix source = fp4_matrix_at(from, i), result = fp4_matrix_at(to, i);
        if (fp4_rule_is_plain(to->rule) && !hadamard) {
            fp4_cpu_quantize_plainly(queue, &source, &result);
            continue;
        }
        const task work = {&source, &result, hadamard};
#pragma omp parallel for num_threads(fp4_cpu_threads(queue, source.rows *source.k))
        for (int64_t row = 0; row < source.rows; row++) {
            convert_row(&work, row);
            if (row % ROWS_PER_PROGRESS == 0) fp4_cpu_note_progress(queue);
        }
    }
}

void fp4_cpu_measure(fp4_queue *queue, const fp4_operand *from, const fp4_operand *to, int hadamard,
                     fp4_errors *rows)
{
    for (int i = 0; i < from->count; i++) {
        const fp4_matrix source = fp4_matrix_at(from, i), result = fp4_matrix_at(to, i);
#pragma omp parallel for num_threads(fp4_cpu_threads(queue, result.rows *result.k))
        for (int64_t row = 0; row < result.rows; row++) {
            fp4_errors sum = {0};
            for (int64_t column = 0; column < result.k; column += CHUNK) {
                float x[CHUNK];
                load(&source, row, column, hadamard, x);
                for (int first = 0; first < CHUNK; first += FP4_SPAN)
                    fp4_measure_span(&result, row, column + first, x + first, &sum);
            }
            rows[result.first_row + row] = sum;
            if (row % ROWS_PER_PROGRESS == 0) fp4_cpu_note_progress(queue);
        }
    }
}

void fp4_cpu_compare(fp4_queue *queue, const float *exact, const void *got, fp4_type type,
                     int64_t count, int64_t columns, fp4_errors *rows)
{
#pragma omp parallel for num_threads(fp4_cpu_threads(queue, count *columns))
    for (int64_t row = 0; row < count; row++) {
        fp4_errors sum = {0};
        for (int64_t i = row * columns; i < (row + 1) * columns; i++)
            fp4_errors_add(&sum, exact[i], fp4_load(got, i, type));
        rows[row] = sum;
    }
}
