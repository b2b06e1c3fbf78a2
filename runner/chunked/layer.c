/* What a streamed layer's recipes share: its matrices' shapes and maxima, and their own bytes. */
#include "runner/chunked/chunked.h"

#include "kernels/operand.h"
#include "runner/plan/plan.h"
#include "runner/run/load.h"
#include "runner/say.h"

enum {
    MOST_PIECES = 1 << 16
}; /* of weights; more would be terabytes, or a cap that is a mistake */

fp4_sheet fp4_stream_sheet(const fp4_layer *layer, const fp4_operand *operand, fp4_role role,
                           int index)
{
    const fp4_matrix *matrix = &operand->matrices[index];
    if (matrix->values) return (fp4_sheet){matrix->rows, matrix->k, matrix->values};
    const int first_side = fp4_sheet_count(&layer->arguments[role]);
    return fp4_sheet_of(layer, role + index / first_side, index % first_side);
}

static fp4_status survey_piece(const fp4_loaded *loaded, const fp4_sheet *sheet, int64_t first,
                               int64_t count, int hadamard, fp4_range *range, fp4_error *err)
{
    fp4_piece piece = {.pool.device = loaded->pool.device};
    float amax = 0;
    fp4_status status = fp4_piece_load(&piece, loaded, sheet, 1, first, count, err);
    if (!status && piece.operand.ranges->amax >= FP4_BF16_INF)
        status = sheet->values ? fp4_refuse_middle(err)
                               : fp4_name_bad_value(loaded, sheet->argument, sheet->tensor,
                                                    piece.operand.matrices,
                                                    sheet->within * sheet->rows + first, err);
    if (!status) status = fp4_find_maxima(&piece.operand, hadamard, &piece.pool, &amax, err);
    range->amax = (uint32_t)fp4_max(range->amax, fp4_to_bf16(amax));
    fp4_piece_close(&piece);
    return status;
}

fp4_status fp4_stream_survey(const fp4_loaded *loaded, fp4_operand *operand, fp4_role role,
                             int hadamard, fp4_error *err)
{
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < operand->count; i++) {
        const fp4_sheet sheet = fp4_stream_sheet(loaded->layer, operand, role, i);
        const int64_t step = fp4_piece_shape(loaded, &(fp4_group){.k = sheet.k}, 1).n;
        for (int64_t first = 0; !status && first < sheet.rows; first += step)
            status = survey_piece(loaded, &sheet, first, fp4_min(step, sheet.rows - first),
                                  hadamard, &operand->ranges[i], err);
    }
    return status;
}

fp4_status fp4_stream_survey_all(fp4_loaded *loaded, int hadamard, fp4_error *err)
{
    static const fp4_role roles[] = {FP4_INPUT, FP4_GATE, FP4_DOWN};
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < FP4_COUNT(roles); i++)
        status =
            fp4_stream_survey(loaded, fp4_operand_for(loaded, roles[i]), roles[i], hadamard, err);
    if (status) return status;
    status = fp4_stream_survey(loaded, &loaded->calibration, FP4_CALIBRATION, hadamard, err);
    if (status == FP4_ERR_INPUT) loaded->bad_calibration = *err;
    return status == FP4_ERR_INPUT ? FP4_OK : status;
}

static fp4_status count_pieces(const fp4_loaded *loaded, fp4_error *err)
{
    const fp4_layer *layer = loaded->layer;
    int64_t more = 0; /* than one for each group */
    for (const fp4_stage *stage = layer->stages; stage <= fp4_last_stage(layer); stage++)
        for (const fp4_group *group = stage->groups; group < stage->groups + layer->group_count;
             group++)
            more += group->n / fp4_piece_shape(loaded, group, stage->sides).n;
    if (more <= MOST_PIECES) return FP4_OK;
    return fp4_fail(err, FP4_ERR_MEMORY,
                    "out of memory: on %s its weights would be more than %d pieces; split the "
                    "layer, or give it more memory",
                    loaded->pool.device->name, MOST_PIECES);
}

/* Each matrix in `given` points to the whole of its stored one, of which it may be one side. */
static fp4_status read_own_bytes(fp4_loaded *loaded, fp4_role role, int t, uint8_t **next,
                                 fp4_error *err)
{
    const fp4_argument *argument = &loaded->layer->arguments[role];
    const fp4_tensor *tensor = &argument->tensors[t];
    const fp4_format format = tensor->stored == FP4_STORED_NVFP4 ? FP4_NVFP4 : FP4_MXFP4;
    const int matrices = (int)fp4_max(argument->stacked, 1);
    const int64_t blocks =
        fp4_dims_rows(&tensor->dims) * fp4_row_blocks(format, fp4_dims_columns(&tensor->dims));
    uint8_t *codes = *next, *scales = codes + fp4_code_bytes(format, blocks);
    float *factors = fp4_calloc(matrices, sizeof *factors);
    const fp4_status status = tensor->source->read_quantized(tensor, codes, scales, factors, err);
    for (int side = 0; side <= argument->fused; side++)
        for (int i = 0; i < matrices; i++) {
            fp4_matrix *to = &loaded->given[role == FP4_DOWN]
                                  .matrices[fp4_matrix_index(loaded->layer, role + side, t) + i];
            to->codes = codes + fp4_code_bytes(format, blocks / matrices * i);
            to->scales = scales + blocks / matrices * i;
            to->tensor.decode = factors[i];
        }
    free(factors);
    *next = scales + blocks;
    return status;
}

static fp4_status spool_own_bytes(fp4_loaded *loaded, int stage, fp4_error *err)
{
    const fp4_stage *own = &loaded->layer->stages[stage];
    if (!fp4_outline_given(loaded, stage)) return FP4_OK;
    const fp4_format format =
        fp4_stage_stored(loaded->layer, stage) == FP4_STORED_NVFP4 ? FP4_NVFP4 : FP4_MXFP4;
    fp4_status status = FP4_OK;
    uint8_t *next = fp4_spool_take(
        &loaded->stream.spool, fp4_canonical_bytes(format, &loaded->given[stage]), &status, err);
    for (fp4_role role = own->weights; role < own->weights + own->sides; role++) {
        const fp4_argument *argument = &loaded->layer->arguments[role];
        for (int t = 0; !status && !argument->second && t < argument->count; t++)
            status = read_own_bytes(loaded, role, t, &next, err);
    }
    return status;
}

fp4_loaded *fp4_stream_layer(const fp4_device *device, const fp4_layer *layer,
                             const fp4_stream *how)
{
    const double start = fp4_now();
    fp4_loaded *loaded = fp4_calloc(1, sizeof *loaded);
    *loaded = (fp4_loaded){.layer = layer, .pool.device = device, .stream = *how};
    for (fp4_role role = FP4_INPUT; role <= FP4_CALIBRATION; role++) {
        fp4_operand *operand = fp4_operand_for(loaded, role);
        for (int i = 0; i < fp4_sheet_count(&layer->arguments[role]); i++) {
            const fp4_sheet sheet = fp4_sheet_of(layer, role, i);
            fp4_operand_add(operand, NULL, sheet.rows, sheet.k);
        }
        free(operand->ranges);
        operand->ranges = fp4_calloc(operand->count, sizeof *operand->ranges);
    }
    fp4_error *err = &loaded->failure;
    fp4_status status = count_pieces(loaded, err);
    if (!status) status = fp4_stream_survey_all(loaded, 0, err);
    for (int s = 0; !status && s < layer->stage_count; s++)
        status = spool_own_bytes(loaded, s, err);
    loaded->status = status ? status : fp4_load_small_tensors(loaded, err);
    loaded->read_s = fp4_now() - start;
    return loaded;
}
