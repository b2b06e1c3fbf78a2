/* What a chunked layer's recipes share: its matrices' shapes, and their stored codes. */
#include "runner/chunked/chunked.h"

#include "runner/say.h"

enum { MAX_PIECES = 1 << 16 }; /* of weights; more would be terabytes, or a cap that is a mistake */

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

/* Each matrix points to the whole of its stored one, of which it may be one side. */
static fp4_status read_codes(fp4_loaded *loaded, fp4_role role, int t, fp4_error *err)
{
    const fp4_argument *argument = &loaded->layer->arguments[role];
    const fp4_tensor *tensor = &argument->tensors[t];
    const fp4_format format = tensor->stored == FP4_STORED_NVFP4 ? FP4_NVFP4 : FP4_MXFP4;
    const int matrices = (int)fp4_max(argument->stacked, 1);
    const int64_t blocks =
        fp4_dims_rows(&tensor->dims) * fp4_row_blocks(format, fp4_dims_columns(&tensor->dims));
    fp4_status status = FP4_OK;
    uint8_t *codes = fp4_tempfile_alloc(&loaded->chunking.tempfile,
                                        fp4_code_bytes(format, blocks) + blocks, &status, err);
    if (status) return status;
    uint8_t *scales = codes + fp4_code_bytes(format, blocks);
    float *factors = fp4_arena_array(&loaded->arena, matrices, sizeof *factors);
    status = tensor->source->read_quantized(tensor, FP4_ALL_MATRICES, codes, scales, factors, err);
    for (int side = 0; side <= argument->fused; side++)
        for (int i = 0; i < matrices; i++)
            fp4_operand_for(loaded, role)
                ->stored[fp4_matrix_index(loaded->layer, role + side, t) + i] =
                (fp4_stored_codes){codes + fp4_code_bytes(format, blocks / matrices * i),
                                   scales + blocks / matrices * i, factors[i]};
    return status;
}

fp4_loaded *fp4_chunked_load(const fp4_device *device, const fp4_layer_plan *layer,
                             const fp4_chunking *chunking)
{
    const double start = fp4_now();
    fp4_loaded *loaded = fp4_loaded_new(device, layer);
    loaded->chunking = *chunking;
    fp4_error *err = &loaded->failure;
    fp4_status status = count_pieces(loaded, err);
    for (fp4_role role = FP4_INPUT; role <= FP4_CALIBRATION; role++) {
        const fp4_argument *argument = &layer->arguments[role];
        fp4_loaded_operand *operand = fp4_operand_for(loaded, role);
        for (int i = 0; i < fp4_matrix_count(argument); i++) {
            const fp4_matrix_reader reader = fp4_matrix_reader_of(layer, role, i);
            fp4_operand_add(&operand->values, NULL, reader.rows, reader.k, reader.k);
        }
        for (int t = 0; !status && operand->stored && !argument->second && t < argument->count; t++)
            status = read_codes(loaded, role, t, err);
    }
    if (!status) status = fp4_load_small_tensors(loaded, err);
    if (!status) status = fp4_finish_hashes(layer, false, chunking->threads, &loaded->hashes, err);
    loaded->status = status;
    loaded->read_s = fp4_now() - start;
    return loaded;
}
