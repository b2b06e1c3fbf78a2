#include "runner/chunked/matrix_reader.h"

#include <stdatomic.h>

enum { CHUNK = 1 << 20 }; /* elements for one thread */

fp4_matrix_reader fp4_matrix_reader_of(const fp4_layer_plan *layer, fp4_role role, int index)
{
    const fp4_argument *argument = &layer->arguments[role];
    const int tensor = argument->stacked ? 0 : index;
    const fp4_dims dims = fp4_argument_dims(argument, tensor);
    return (fp4_matrix_reader){fp4_dims_rows(&dims) / fp4_max(argument->stacked, 1),
                               fp4_dims_columns(&dims),
                               .argument = argument,
                               .tensor = tensor,
                               .within = index - tensor,
                               .interleaved = argument->fused &&
                                              layer->settings->gate_up_order == FP4_INTERLEAVED};
}

int64_t fp4_matrix_stored_row(const fp4_matrix_reader *reader, int64_t row)
{
    if (reader->source_rows) return reader->source_rows[row];
    const int side = reader->argument->second;
    return reader->interleaved ? 2 * row + side : row + side * reader->rows;
}

/* Of [K][N] weights, each stored row holds one column of the rows that are wanted. */
static fp4_status read_columns(const fp4_matrix_reader *reader, const fp4_tensor *tensor,
                               int64_t first, int64_t count, fp4_bf16 *out, fp4_error *err)
{
    const int64_t n = fp4_dims_columns(&tensor->dims), step = reader->interleaved ? 2 : 1;
    const int64_t span = (count - 1) * step + 1;
    fp4_bf16 *line = fp4_calloc(span, sizeof *line);
    fp4_status status = FP4_OK;
    for (int64_t column = 0; !status && column < reader->k; column++) {
        const int64_t start =
            (reader->within * reader->k + column) * n + fp4_matrix_stored_row(reader, first);
        status = tensor->source->read(tensor, start, span, line, err);
        for (int64_t row = 0; row < count; row++) out[row * reader->k + column] = line[row * step];
    }
    free(line);
    return status;
}

static fp4_status read_rows(const fp4_matrix_reader *reader, int64_t first, int64_t count,
                            fp4_bf16 *out, fp4_error *err)
{
    const fp4_tensor *tensor = &reader->argument->tensors[reader->tensor];
    if (reader->argument->transposed) return read_columns(reader, tensor, first, count, out, err);
    const int64_t base = reader->within * reader->rows * (reader->argument->fused ? 2 : 1);
    const int64_t run = reader->interleaved || reader->source_rows ? 1 : count;
    fp4_status status = FP4_OK;
    for (int64_t row = 0; !status && row < count; row += run)
        status = tensor->source->read(
            tensor, (base + fp4_matrix_stored_row(reader, first + row)) * reader->k,
            run * reader->k, out + row * reader->k, err);
    return status;
}

fp4_status fp4_matrix_read_rows(const fp4_matrix_reader *reader, int64_t first, int64_t count,
                                int threads, fp4_bf16 *out, fp4_error *err)
{
    if (count * reader->k == 0) return FP4_OK;
    if (reader->values) {
        memcpy(out, reader->values + first * reader->k, count * reader->k * sizeof *out);
        return FP4_OK;
    }
    if (!reader->argument->tensors[reader->tensor].concurrent)
        return read_rows(reader, first, count, out, err);
    const int64_t step = reader->argument->transposed ? fp4_ceil_div(count, threads)
                                                      : fp4_ceil_div(CHUNK, reader->k);
    atomic_int first_failure = FP4_OK;
#pragma omp parallel for num_threads(threads) schedule(dynamic) if (count > step)
    for (int64_t row = 0; row < count; row += step) {
        fp4_error own;
        const fp4_status status =
            read_rows(reader, first + row, fp4_min(step, count - row), out + row * reader->k, &own);
        if (status && atomic_compare_exchange_strong(&first_failure, &(int){FP4_OK}, status))
            *err = own;
    }
    return first_failure;
}
