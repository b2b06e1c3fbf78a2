#include "runner/run/load.h"

#include "runner/say.h"

enum { ALIGNMENT = 256 };

/* Hands out pieces of one block, since a GPU's allocator is slow. */
static void *carve(char **block, int64_t bytes)
{
    void *piece = *block;
    *block += fp4_round_up(bytes, ALIGNMENT);
    return piece;
}

static bool needs_rearranging(const fp4_layer_plan *layer, const fp4_argument *argument)
{
    return argument->transposed ||
           (argument->fused && layer->settings->gate_up_order == FP4_INTERLEAVED);
}

/* Where an argument's [rows][columns] matrix is, within the one that was stored. */
static void *take_matrix(fp4_loaded *loaded, const fp4_argument *argument, char *stored,
                         int64_t rows, int64_t columns, int size, char **block)
{
    const bool interleaved =
        argument->fused && loaded->layer->settings->gate_up_order == FP4_INTERLEAVED;
    const int64_t row_stride = argument->transposed ? 1 : columns;
    const int64_t first_row = !argument->second ? 0 : interleaved ? 1 : rows;
    char *from = stored + first_row * row_stride * size;
    if (!needs_rearranging(loaded->layer, argument)) return from;
    loaded->maps = fp4_grow(loaded->maps, loaded->map_count, sizeof *loaded->maps);
    loaded->maps[loaded->map_count] = (fp4_map){
        FP4_MAP_REARRANGE,
        rows,
        columns,
        carve(block, rows * columns * size),
        from,
        .rearrange = {.row_stride = row_stride * (interleaved ? 2 : 1),
                      .column_stride = argument->transposed ? rows * (argument->fused ? 2 : 1) : 1,
                      .bytes = size == 1}};
    return loaded->maps[loaded->map_count++].to;
}

/* Room for a role's tensors, and for their matrices rearranged, at that many bytes an element. */
static char *take_block(fp4_loaded *loaded, const fp4_argument *argument, int size)
{
    const int copies = needs_rearranging(loaded->layer, argument) ? 2 : 1;
    int64_t bytes = 0;
    for (int t = 0; t < argument->count; t++)
        bytes += copies * size * fp4_dims_count(&argument->tensors[t].dims) +
                 8L * ALIGNMENT * fp4_max(argument->stacked, 1);
    return fp4_pool_take(&loaded->pool, bytes);
}

/* The sides of a GEMM that one argument holds: itself, and the next if the two are fused. */
static int sides_in(const fp4_argument *argument)
{
    return argument->fused ? 2 : 1;
}

static void lay_out(fp4_loaded *loaded, fp4_transfer *transfer, fp4_role role)
{
    const fp4_argument *argument = &loaded->layer->arguments[role];
    char *block = take_block(loaded, argument, sizeof(fp4_bf16));
    if (!block) return;
    fp4_bf16 **stored = fp4_calloc(argument->count, sizeof(fp4_bf16 *));
    for (int t = 0; t < argument->count; t++) {
        const int64_t bytes =
            fp4_dims_count(&argument->tensors[t].dims) * (int64_t)sizeof(fp4_bf16);
        stored[t] = carve(&block, bytes);
        if (role == FP4_INPUT) block = (char *)stored[t] + bytes; /* inputs lie back to back */
        fp4_transfer_add(transfer, &argument->tensors[t], stored[t]);
    }
    const int matrices = (int)fp4_max(argument->stacked, 1);
    for (int side = 0; side < sides_in(argument); side++)
        for (int i = 0; i < argument->count * matrices; i++) {
            const fp4_dims dims = fp4_argument_dims(argument, i / matrices);
            const int64_t rows = fp4_dims_rows(&dims) / matrices, k = fp4_dims_columns(&dims);
            fp4_bf16 *from = stored[i / matrices] + i % matrices * rows * k * sides_in(argument);
            fp4_operand_add(
                &fp4_operand_for(loaded, role)->values,
                take_matrix(loaded, argument + side, (char *)from, rows, k, sizeof *from, &block),
                rows, k, k);
        }
    free(stored);
}

/* Gives a tensor's matrices their stored codes. */
static fp4_status load_bytes(fp4_loaded *loaded, fp4_role role, int t, char **block, fp4_error *err)
{
    const fp4_argument *argument = &loaded->layer->arguments[role];
    const fp4_tensor *tensor = &argument->tensors[t];
    const fp4_device *device = loaded->pool.device;
    const fp4_format format = tensor->stored == FP4_STORED_NVFP4 ? FP4_NVFP4 : FP4_MXFP4;
    const int64_t across = fp4_row_blocks(format, fp4_dims_columns(&tensor->dims)),
                  wide = fp4_code_bytes(format, across);
    const int64_t all_rows = fp4_dims_rows(&tensor->dims), bytes = all_rows * (wide + across);
    const int matrices = (int)fp4_max(argument->stacked, 1);
    uint8_t *host = fp4_calloc(bytes, 1);
    float *factors = fp4_calloc(matrices, sizeof *factors);
    char *codes = carve(block, bytes), *scales = codes + all_rows * wide;
    fp4_status status = tensor->source->read_quantized(tensor, FP4_ALL_MATRICES, host,
                                                       host + all_rows * wide, factors, err);
    if (!status) status = device->backend->upload(device, codes, host, bytes, err);
    for (int side = 0; side < sides_in(argument); side++)
        for (int i = 0; i < matrices; i++) {
            const int64_t first = i * all_rows / matrices,
                          rows = all_rows / matrices / sides_in(argument);
            fp4_operand_for(loaded, role)
                ->stored[fp4_matrix_index(loaded->layer, role + side, t) + i] = (fp4_stored_codes){
                take_matrix(loaded, argument + side, codes + first * wide, rows, wide, 1, block),
                take_matrix(loaded, argument + side, scales + first * across, rows, across, 1,
                            block),
                factors[i]};
        }
    free(factors);
    free(host);
    return status;
}

static fp4_status load_prequantized(fp4_loaded *loaded, int gemm, fp4_error *err)
{
    const fp4_gemm_plan *own = &loaded->layer->gemms[gemm];
    fp4_status status = FP4_OK;
    if (!loaded->weights[gemm].stored) return FP4_OK;
    for (fp4_role role = own->weights; !status && role < own->weights + own->sides; role++) {
        const fp4_argument *argument = &loaded->layer->arguments[role];
        if (argument->second) continue;
        char *block = take_block(loaded, argument, 1);
        status = fp4_pool_check(&loaded->pool, err);
        for (int t = 0; !status && t < argument->count; t++)
            status = load_bytes(loaded, role, t, &block, err);
    }
    return status;
}

static void start_operand(fp4_loaded *loaded, fp4_role role, int sides, bool is_quantized)
{
    fp4_loaded_operand *operand = fp4_operand_for(loaded, role);
    const int count = sides * fp4_matrix_count(&loaded->layer->arguments[role]);
    *operand =
        (fp4_loaded_operand){role, .amax = fp4_arena_array(&loaded->arena, count, sizeof(float))};
    if (is_quantized)
        operand->stored = fp4_arena_array(&loaded->arena, count, sizeof *operand->stored);
    if (fp4_operand_start(&operand->values, count, &fp4_recipes[FP4_RULE_NONE], &loaded->failure))
        fp4_no_memory();
}

fp4_loaded *fp4_loaded_new(const fp4_device *device, const fp4_layer_plan *layer)
{
    fp4_loaded *loaded = fp4_calloc(1, sizeof *loaded);
    *loaded = (fp4_loaded){.layer = layer, .pool.device = device};
    start_operand(loaded, FP4_INPUT, 1, false);
    start_operand(loaded, FP4_CALIBRATION, 1, false);
    for (int i = 0; i < layer->gemm_count; i++)
        start_operand(loaded, layer->gemms[i].weights, layer->gemms[i].sides,
                      fp4_stored_size(fp4_gemm_stored_type(layer, i)) == 0);
    return loaded;
}

fp4_loaded *fp4_load_layer(fp4_transfer *transfer, const fp4_layer_plan *layer)
{
    const double start = fp4_now();
    fp4_loaded *loaded = fp4_loaded_new(transfer->device, layer);
    fp4_error *err = &loaded->failure;
    for (fp4_role role = FP4_INPUT; role <= FP4_CALIBRATION; role++)
        if (layer->arguments[role].count && !layer->arguments[role].second)
            lay_out(loaded, transfer, role);
    if (loaded->pool.refused) transfer->chunk_count = 0;
    fp4_status status = fp4_transfer_run(transfer, err);
    if (!status) status = fp4_pool_check(&loaded->pool, err);
    for (int s = 0; !status && s < layer->gemm_count; s++)
        status = load_prequantized(loaded, s, err);
    if (!status) status = fp4_load_small_tensors(loaded, err);
    loaded->hashes.checksum = transfer->checksum;
    if (!status) status = fp4_finish_hashes(layer, true, 1, &loaded->hashes, err);
    loaded->status = fp4_check_layer_files(layer, status, err);
    loaded->read_s = fp4_now() - start;
    return loaded;
}

void fp4_loaded_free(fp4_loaded *loaded)
{
    for (fp4_role role = FP4_INPUT; role <= FP4_CALIBRATION; role++)
        fp4_operand_free(&fp4_operand_for(loaded, role)->values);
    fp4_arena_free(&loaded->arena);
    fp4_pool_release(&loaded->pool);
    fp4_tempfile_release(&loaded->chunking.tempfile);
    free(loaded->maps);
    free(loaded);
}

fp4_gemm_spec fp4_spec_of(const fp4_layer_plan *layer, int gemm, fp4_arena *arena)
{
    int64_t *group_rows = fp4_arena_array(arena, layer->group_count, sizeof *group_rows), rows = 0;
    for (int g = 0; g < layer->group_count; g++)
        rows += group_rows[g] = layer->gemms[0].groups[g].m;
    return (fp4_gemm_spec){.sides = layer->gemms[gemm].sides,
                           .activation = layer->settings->activation,
                           .output_type = layer->settings->output_type,
                           .separate_inputs = layer->arguments[FP4_INPUT].per_group,
                           .group_rows = group_rows,
                           .input_rows = rows,
                           .most_rows = rows};
}
