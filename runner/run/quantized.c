/* A pass's record of its quantized operands, which comes from their conversions, whole or in
 * pieces. */
#include "runner/run/pass.h"

static void *take_host_memory(fp4_pass *pass, int64_t bytes, fp4_status *status, fp4_error *err)
{
    return fp4_is_gathered(pass->loaded) ? fp4_tempfile_alloc(pass->tempfile, bytes, status, err)
                                         : fp4_arena_array(pass->arena, bytes, 1);
}

fp4_status fp4_start_record(fp4_pass *pass, int gemm, bool weights, fp4_error *err)
{
    const fp4_loaded *loaded = pass->loaded;
    const fp4_recipe *recipe = weights ? pass->recipe->weights : pass->recipe->inputs;
    fp4_operand whole = (weights ? &loaded->weights[gemm] : fp4_pass_inputs(pass, gemm))->values;
    fp4_quantized *record = weights ? &pass->weights[gemm] : &pass->inputs[gemm];
    fp4_status status = FP4_OK;
    record->amax = fp4_arena_array(pass->arena, whole.count, sizeof(float));
    record->tensor_scales = fp4_arena_array(pass->arena, whole.count, sizeof(float));
    if (loaded->layer->settings->accuracy && recipe->rule != FP4_RULE_NONE)
        record->errors =
            take_host_memory(pass, whole.rows * (int64_t)sizeof(fp4_errors), &status, err);
    if (status || !pass->keeps_bytes || !fp4_recipe_is_fp4(recipe) || (!weights && gemm > 0))
        return status;
    whole.rule = recipe->rule;
    status = fp4_operand_start_converted(&record->bytes, &whole, pass->recipe->hadamard, err);
    if (fp4_is_gathered(loaded))
        record->bytes.data =
            take_host_memory(pass, fp4_converted_bytes(&record->bytes), &status, err);
    return status;
}

static fp4_status download_bytes(const fp4_device *device, fp4_matrix to, fp4_matrix from,
                                 int64_t first_row, fp4_error *err)
{
    const int64_t across = fp4_row_blocks(from.format, from.k),
                  wide = fp4_code_bytes(from.format, across);
    const fp4_status status = device->backend->download(device, to.codes + first_row * wide,
                                                        from.codes, from.rows * wide, err);
    if (status) return status;
    return device->backend->download(device, to.scales + first_row * across, from.scales,
                                     from.rows * across, err);
}

/* A whole operand's bytes stay on the device until they are written. */
static fp4_status keep_bytes(fp4_pass *pass, fp4_operand *bytes, fp4_conversion *conversion,
                             fp4_part part, fp4_error *err)
{
    const fp4_device *device = pass->queue.device;
    fp4_status status = device->backend->finish(&pass->queue, err);
    if (!fp4_is_chunked(pass->loaded)) {
        bytes->data = conversion->result.data;
        fp4_pool_adopt(pass->pool, &conversion->result_pool);
        return status;
    }
    for (int i = 0; !status && i < conversion->result.count; i++)
        status = download_bytes(device, fp4_host_matrix(bytes, fp4_matrix_in_whole(part, i)),
                                fp4_host_matrix(&conversion->result, i), part.first_row, err);
    return status;
}

fp4_status fp4_record(fp4_pass *pass, fp4_quantized *record, const fp4_operand *whole,
                      fp4_conversion *conversion, fp4_part part, fp4_error *err)
{
    fp4_errors *errors = NULL;
    fp4_status status =
        fp4_needs_conversion(record) ? fp4_convert(conversion, &pass->queue, err) : FP4_OK;
    if (!status && record->errors)
        status = fp4_conversion_errors(conversion, &pass->queue, &errors, err);
    for (int i = 0; !status && i < conversion->source.count; i++) {
        const int index = fp4_matrix_in_whole(part, i);
        const fp4_extent own = fp4_extent_of(&conversion->source, i);
        record->amax[index] = conversion->scalings[i].amax;
        record->tensor_scales[index] = conversion->scalings[i].tensor.decode;
        if (errors)
            memcpy(record->errors + fp4_extent_of(whole, index).first_row + part.first_row,
                   errors + own.first_row, own.rows * sizeof *errors);
    }
    free(errors);
    return status || !record->bytes.count ? status
                                          : keep_bytes(pass, &record->bytes, conversion, part, err);
}
