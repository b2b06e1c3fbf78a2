#include "runner/chunked/piece.h"

#include <stdatomic.h>

#include "runner/plan/plan.h"

enum { CHUNK = 1 << 20 }; /* elements for one thread */

fp4_sheet fp4_sheet_of(const fp4_layer *layer, fp4_role role, int index)
{
    const fp4_argument *argument = &layer->arguments[role];
    const int tensor = argument->stacked ? 0 : index;
    const fp4_dims dims = fp4_argument_dims(argument, tensor);
    return (fp4_sheet){fp4_dims_rows(&dims) / fp4_max(argument->stacked, 1),
                       fp4_dims_columns(&dims),
                       .argument = argument,
                       .tensor = tensor,
                       .within = index - tensor,
                       .interleaved =
                           argument->fused && layer->settings->gate_up_order == FP4_INTERLEAVED};
}

int64_t fp4_sheet_stored_row(const fp4_sheet *sheet, int64_t row)
{
    if (sheet->source_rows) return sheet->source_rows[row];
    const int side = sheet->argument->second;
    return sheet->interleaved ? 2 * row + side : row + side * sheet->rows;
}

/* Of [K][N] weights, each stored row holds one column of the rows that are wanted. */
static fp4_status read_columns(const fp4_sheet *sheet, const fp4_tensor *tensor, int64_t first,
                               int64_t count, fp4_bf16 *out, fp4_error *err)
{
    const int64_t n = fp4_dims_columns(&tensor->dims), step = sheet->interleaved ? 2 : 1;
    const int64_t span = (count - 1) * step + 1;
    fp4_bf16 *line = fp4_calloc(span, sizeof *line);
    fp4_status status = FP4_OK;
    for (int64_t column = 0; !status && column < sheet->k; column++) {
        const int64_t start =
            (sheet->within * sheet->k + column) * n + fp4_sheet_stored_row(sheet, first);
        status = tensor->source->read(tensor, start, span, line, err);
        for (int64_t row = 0; row < count; row++) out[row * sheet->k + column] = line[row * step];
    }
    free(line);
    return status;
}

static fp4_status read_rows(const fp4_sheet *sheet, int64_t first, int64_t count, fp4_bf16 *out,
                            fp4_error *err)
{
    const fp4_tensor *tensor = &sheet->argument->tensors[sheet->tensor];
    if (sheet->argument->transposed) return read_columns(sheet, tensor, first, count, out, err);
    const int64_t base = sheet->within * sheet->rows * (sheet->argument->fused ? 2 : 1);
    const int64_t run = sheet->interleaved || sheet->source_rows ? 1 : count;
    fp4_status status = FP4_OK;
    for (int64_t row = 0; !status && row < count; row += run)
        status = tensor->source->read(tensor,
                                      (base + fp4_sheet_stored_row(sheet, first + row)) * sheet->k,
                                      run * sheet->k, out + row * sheet->k, err);
    return status;
}

fp4_status fp4_sheet_read(const fp4_sheet *sheet, int64_t first, int64_t count, int threads,
                          fp4_bf16 *out, fp4_error *err)
{
    if (count * sheet->k == 0) return FP4_OK;
    if (sheet->values) {
        memcpy(out, sheet->values + first * sheet->k, count * sheet->k * sizeof *out);
        return FP4_OK;
    }
    if (!sheet->argument->tensors[sheet->tensor].concurrent)
        return read_rows(sheet, first, count, out, err);
    const int64_t step =
        sheet->argument->transposed ? fp4_ceil_div(count, threads) : fp4_ceil_div(CHUNK, sheet->k);
    atomic_int first_failure = FP4_OK;
#pragma omp parallel for num_threads(threads) schedule(dynamic) if (count > step)
    for (int64_t row = 0; row < count; row += step) {
        fp4_error own;
        const fp4_status status =
            read_rows(sheet, first + row, fp4_min(step, count - row), out + row * sheet->k, &own);
        if (status && atomic_compare_exchange_strong(&first_failure, &(int){FP4_OK}, status))
            *err = own;
    }
    return first_failure;
}
