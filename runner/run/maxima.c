#include "runner/run/maxima.h"

#include "io/slice.h"
#include "kernels/device.h"

/* From an index in the [.., N, K] weights that kernels see to the one in the stored tensor. */
static fp4_dims stored_index(const fp4_layer_plan *layer, const fp4_argument *argument, int t,
                             int64_t flat)
{
    const fp4_dims dims = fp4_argument_dims(argument, t);
    fp4_dims index = fp4_dims_locate(&dims, flat);
    if (!argument->fused && !argument->transposed) return index;
    int64_t *last = &index.size[index.rank - 2], row = last[0];
    const int64_t column = last[1];
    if (argument->fused)
        row = layer->settings->gate_up_order == FP4_INTERLEAVED
                  ? 2 * row + argument->second
                  : row + argument->second * dims.size[dims.rank - 2];
    last[argument->transposed] = row;
    last[!argument->transposed] = column;
    return index;
}

/* Gives the first of `count` values on the device that is NaN or Inf, and its index. */
static fp4_status find_not_finite(fp4_queue *queue, const fp4_bf16 *values, int64_t count,
                                  int64_t *index, fp4_bf16 *value, fp4_error *err)
{
    fp4_bf16 *host = NULL;
    const fp4_status status =
        fp4_fetch(queue, values, count * (int64_t)sizeof *host, (void **)&host, err);
    for (*index = 0;
         !status && *index < count - 1 && (host[*index] & FP4_BF16_MAGNITUDE) < FP4_BF16_INF;)
        ++*index;
    if (!status) *value = host[*index];
    free(host);
    return status;
}

/* `matrix` has been scanned, and has the rows from `first_row` of the operand's matrix `index`. */
static fp4_status name_bad_value(const fp4_layer_plan *layer, const fp4_loaded_operand *whole,
                                 int index, const fp4_matrix *matrix, int64_t first_row,
                                 fp4_queue *queue, fp4_error *err)
{
    int64_t row = 0, column = 0;
    fp4_bf16 value = 0;
    fp4_status status = find_not_finite(queue, matrix->row_amax, matrix->rows, &row, &value, err);
    if (!status)
        status = find_not_finite(queue, matrix->values + row * matrix->k, matrix->k, &column,
                                 &value, err);
    if (status) return status;
    const int each_side = fp4_matrix_count(&layer->arguments[whole->role]);
    const fp4_argument *argument = &layer->arguments[whole->role + index / each_side];
    const int t = argument->stacked ? 0 : index % each_side;
    if (argument->stacked) first_row += index % each_side * whole->values.first.rows;
    const fp4_tensor *tensor = &argument->tensors[t];
    const fp4_dims place = fp4_index_in_file(
        tensor, stored_index(layer, argument, t, (first_row + row) * matrix->k + column));
    const char *what =
        fp4_stored_size(tensor->stored) == 2 ? "Inf" : "Inf, or a value too large for bf16,";
    return fp4_fail(err, FP4_ERR_INPUT, "%s %s has %s at %s; replace it in %s", argument->setting,
                    argument->references[t], isnan(fp4_from_bf16(value)) ? "NaN" : what,
                    fp4_dims_format(&place).text, tensor->source->path);
}

fp4_status fp4_raise_maxima(const fp4_loaded *loaded, const fp4_loaded_operand *whole,
                            const fp4_operand *values, fp4_part part, int hadamard, float *amax,
                            fp4_error *err)
{
    if (values->count == 0) return FP4_OK;
    fp4_queue queue = fp4_device_queue(loaded->pool.device);
    fp4_conversion scan = {.hadamard = hadamard, .pool.device = queue.device};
    fp4_status status =
        fp4_operand_start_as(&scan.source, values, &fp4_recipes[FP4_RULE_NONE], err);
    if (!status) status = fp4_conversion_scan(&scan, &queue, err);
    for (int i = 0; !status && i < values->count; i++) {
        const int index = fp4_matrix_in_whole(part, i);
        const fp4_matrix matrix = fp4_host_matrix(&scan.source, i);
        amax[index] = fmaxf(amax[index], fp4_from_bf16(scan.ranges[i].amax));
        if (!scan.ranges[i].not_finite) continue;
        status = whole->role == FP4_MIDDLE ? fp4_refuse_middle(err)
                                           : name_bad_value(loaded->layer, whole, index, &matrix,
                                                            part.first_row, &queue, err);
    }
    fp4_conversion_close(&scan);
    return status;
}

fp4_status fp4_refuse_middle(fp4_error *err)
{
    return fp4_fail(err, FP4_ERR_INPUT,
                    "act(gate) * up is too large for bf16; scale the input or the weights down");
}
