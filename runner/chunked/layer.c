/* What a chunked layer's recipes share: its matrices' shapes and maxima, and their stored codes. */
#include "runner/chunked/chunked.h"

#include "kernels/operand.h"
#include "runner/plan/plan.h"
#include "runner/run/load.h"
#include "runner/say.h"

enum { MAX_PIECES = 1 << 16 }; /* of weights; more would be terabytes, or a cap that is a mistake */

fp4_matrix_reader fp4_chunked_reader(const fp4_layer_plan *layer, const fp4_operand *operand,
                                     fp4_role role, int index)
{
    const fp4_matrix *matrix = &operand->matrices[index];
    if (matrix->values) return (fp4_matrix_reader){matrix->rows, matrix->k, matrix->values};
    const int first_side = fp4_matrix_count(&layer->arguments[role]);
    return fp4_matrix_reader_of(layer, role + index / first_side, index % first_side);
}

static fp4_status find_piece_maximum(const fp4_loaded *loaded, const fp4_matrix_reader *reader,
                                     int64_t first, int64_t count, int hadamard, fp4_range *range,
                                     fp4_error *err)
{
    fp4_piece piece = {.pool.device = loaded->pool.device};
    float amax = 0;
    fp4_status status = fp4_piece_load(&piece, loaded, reader, 1, first, count, err);
    if (!status && piece.operand.ranges->amax >= FP4_BF16_INF)
        status = reader->values ? fp4_refuse_middle(err)
                                : fp4_name_bad_value(loaded, reader->argument, reader->tensor,
                                                     piece.operand.matrices,
                                                     reader->within * reader->rows + first, err);
    if (!status) status = fp4_find_maxima(&piece.operand, hadamard, &piece.pool, &amax, err);
    range->amax = (uint32_t)fp4_max(range->amax, fp4_to_bf16(amax));
    fp4_piece_close(&piece);
    return status;
}

fp4_status fp4_chunked_find_maxima(const fp4_loaded *loaded, fp4_operand *operand, fp4_role role,
                                   int hadamard, fp4_error *err)
{
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < operand->count; i++) {
        const fp4_matrix_reader reader = fp4_chunked_reader(loaded->layer, operand, role, i);
        const int64_t step = fp4_piece_shape(loaded, &(fp4_group){.k = reader.k}, 1).n;
        for (int64_t first = 0; !status && first < reader.rows; first += step)
            status = find_piece_maximum(loaded, &reader, first, fp4_min(step, reader.rows - first),
                                        hadamard, &operand->ranges[i], err);
    }
    return status;
}

fp4_status fp4_chunked_find_all_maxima(fp4_loaded *loaded, int hadamard, fp4_error *err)
{
    static const fp4_role roles[] = {FP4_INPUT, FP4_GATE, FP4_DOWN};
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < FP4_COUNT(roles); i++)
        status = fp4_chunked_find_maxima(loaded, fp4_operand_for(loaded, roles[i]), roles[i],
                                         hadamard, err);
    if (status) return status;
    status = fp4_chunked_find_maxima(loaded, &loaded->calibration, FP4_CALIBRATION, hadamard, err);
    if (status == FP4_ERR_INPUT) loaded->bad_calibration = *err;
    return status == FP4_ERR_INPUT ? FP4_OK : status;
}

static fp4_status count_pieces(const fp4_loaded *loaded, fp4_error *err)
{
    const fp4_layer_plan *layer = loaded->layer;
    int64_t more = 0; /* than one for each group */
    for (const fp4_gemm_plan *gemm = layer->gemms; gemm <= fp4_last_gemm(layer); gemm++)
        for (const fp4_group *group = gemm->groups; group < gemm->groups + layer->group_count;
             group++)
            more += group->n / fp4_piece_shape(loaded, group, gemm->sides).n;
    if (more <= MAX_PIECES) return FP4_OK;
    return fp4_fail(err, FP4_ERR_MEMORY,
                    "out of memory: on %s its weights would be more than %d pieces; split the "
                    "layer, or give it more memory",
                    loaded->pool.device->name, MAX_PIECES);
}

/* Each matrix in `prequantized` points to the whole of its stored one, of which it may be one side.
 */
static fp4_status read_prequantized(fp4_loaded *loaded, fp4_role role, int t, uint8_t **next,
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
            fp4_matrix *to = &loaded->prequantized[role == FP4_DOWN]
                                  .matrices[fp4_matrix_index(loaded->layer, role + side, t) + i];
            to->codes = codes + fp4_code_bytes(format, blocks / matrices * i);
            to->scales = scales + blocks / matrices * i;
            to->tensor.decode = factors[i];
        }
    free(factors);
    *next = scales + blocks;
    return status;
}

static fp4_status map_prequantized(fp4_loaded *loaded, int gemm, fp4_error *err)
{
    const fp4_gemm_plan *own = &loaded->layer->gemms[gemm];
    if (!fp4_shape_prequantized(loaded, gemm)) return FP4_OK;
    const fp4_format format =
        fp4_gemm_stored_type(loaded->layer, gemm) == FP4_STORED_NVFP4 ? FP4_NVFP4 : FP4_MXFP4;
    fp4_status status = FP4_OK;
    uint8_t *next =
        fp4_tempfile_alloc(&loaded->chunking.tempfile,
                           fp4_canonical_bytes(format, &loaded->prequantized[gemm]), &status, err);
    for (fp4_role role = own->weights; role < own->weights + own->sides; role++) {
        const fp4_argument *argument = &loaded->layer->arguments[role];
        for (int t = 0; !status && !argument->second && t < argument->count; t++)
            status = read_prequantized(loaded, role, t, &next, err);
    }
    return status;
}

fp4_loaded *fp4_chunked_load(const fp4_device *device, const fp4_layer_plan *layer,
                             const fp4_chunking *chunking)
{
    const double start = fp4_now();
    fp4_loaded *loaded = fp4_calloc(1, sizeof *loaded);
    *loaded = (fp4_loaded){.layer = layer, .pool.device = device, .chunking = *chunking};
    for (fp4_role role = FP4_INPUT; role <= FP4_CALIBRATION; role++) {
        fp4_operand *operand = fp4_operand_for(loaded, role);
        for (int i = 0; i < fp4_matrix_count(&layer->arguments[role]); i++) {
            const fp4_matrix_reader reader = fp4_matrix_reader_of(layer, role, i);
            fp4_operand_add(operand, NULL, reader.rows, reader.k);
        }
        free(operand->ranges);
        operand->ranges = fp4_calloc(operand->count, sizeof *operand->ranges);
    }
    fp4_error *err = &loaded->failure;
    fp4_status status = count_pieces(loaded, err);
    if (!status) status = fp4_chunked_find_all_maxima(loaded, 0, err);
    for (int s = 0; !status && s < layer->gemm_count; s++)
        status = map_prequantized(loaded, s, err);
    if (!status) status = fp4_load_small_tensors(loaded, err);
    if (!status) status = fp4_finish_hashes(layer, false, chunking->threads, &loaded->hashes, err);
    loaded->status = status;
    loaded->read_s = fp4_now() - start;
    return loaded;
}
