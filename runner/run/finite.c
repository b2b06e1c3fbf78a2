#include "runner/run/load.h"

#include "kernels/operand.h"
#include "runner/plan/plan.h"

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

fp4_status fp4_name_bad_value(const fp4_loaded *loaded, const fp4_argument *argument, int t,
                              const fp4_matrix *matrix, int64_t earlier, fp4_error *err)
{
    const fp4_tensor *tensor = &argument->tensors[t];
    int64_t flat;
    float value = NAN;
    const fp4_status status =
        fp4_matrix_find_nonfinite(loaded->pool.device, matrix, &flat, &value, err);
    if (status) return status;
    const fp4_dims index = stored_index(loaded->layer, argument, t, earlier * matrix->k + flat);
    const char *what =
        fp4_stored_size(tensor->stored) == 2 ? "Inf" : "Inf, or a value too large for bf16,";
    return fp4_fail(err, FP4_ERR_INPUT, "%s %s has %s at %s; replace it in %s", argument->setting,
                    argument->references[t], isnan(value) ? "NaN" : what,
                    fp4_dims_format(&index).text, tensor->source->path);
}

fp4_status fp4_refuse_middle(fp4_error *err)
{
    return fp4_fail(err, FP4_ERR_INPUT,
                    "act(gate) * up is too large for bf16; scale the input or the weights down");
}
