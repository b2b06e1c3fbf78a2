#include "runner/plan/contents.h"

#include <stdatomic.h>
#include <xxhash.h>

#include "io/input_files.h"
#include "runner/plan/shares.h"
#include "runner/ranks/signals.h"

enum { SAMPLED_TENSORS = 8, WINDOWS = 4, WINDOW = 1024, PIECE = FP4_HASHED_PIECE };

/* The up half of a fused tensor is hashed with its gate half. */
static bool is_hashed(const fp4_argument *argument, int t)
{
    return !argument->second && !argument->tensors[t].source->is_made_up;
}

bool fp4_layer_reads_files(const fp4_layer_plan *layer)
{
    for (const fp4_argument *a = layer->arguments; a < layer->arguments + FP4_ROLE_COUNT; a++)
        for (int t = 0; t < a->count; t++)
            if (is_hashed(a, t)) return true;
    return false;
}

/* The first window starts with the tensor, and the last ends with it. */
static fp4_status sample_tensor(const fp4_tensor *tensor, uint64_t *sample, fp4_error *err)
{
    const int64_t total = fp4_dims_count(&tensor->dims), count = fp4_min(total, WINDOW);
    fp4_status status = FP4_OK;
    for (int w = 0; !status && w < WINDOWS && count > 0; w++) {
        fp4_bf16 values[WINDOW] = {0};
        status =
            tensor->source->read(tensor, (total - count) * w / (WINDOWS - 1), count, values, err);
        *sample = XXH3_64bits_withSeed(values, sizeof values, *sample);
    }
    return status;
}

fp4_status fp4_sample_inputs(const fp4_layer_plan *layer, uint64_t *sample, fp4_error *err)
{
    fp4_status status = FP4_OK;
    *sample = 0;
    for (const fp4_argument *a = layer->arguments; a < layer->arguments + FP4_ROLE_COUNT; a++)
        for (int t = 0; !status && t < a->count; t += (int)fp4_ceil_div(a->count, SAMPLED_TENSORS))
            if (is_hashed(a, t)) status = sample_tensor(&a->tensors[t], sample, err);
    return status;
}

static bool is_quantized(const fp4_tensor *tensor)
{
    return tensor->stored == FP4_STORED_NVFP4 || tensor->stored == FP4_STORED_MXFP4;
}

static uint64_t hash_in_pieces(const fp4_tensor *tensor, int64_t first, int64_t count,
                               int64_t piece, const fp4_bf16 *values)
{
    uint64_t sum = 0;
    for (int64_t done = 0; done < count; done += piece)
        sum += fp4_hash_piece(tensor, first + done, values + done,
                              fp4_min(piece, count - done) * (int64_t)sizeof *values);
    return sum;
}

uint64_t fp4_hash_values(const fp4_tensor *tensor, int64_t first, int64_t count,
                         const fp4_bf16 *values)
{
    if (tensor->source->is_made_up || tensor->hashed_by_rows || is_quantized(tensor)) return 0;
    return hash_in_pieces(tensor, first, count, PIECE, values);
}

static fp4_status hash_bf16(const fp4_tensor *tensor, int threads, uint64_t *checksum,
                            fp4_error *err)
{
    const int64_t total = fp4_dims_count(&tensor->dims);
    const int64_t piece =
        tensor->hashed_by_rows ? fp4_max(fp4_dims_columns(&tensor->dims), 1) : PIECE;
    const int64_t step = fp4_round_up(PIECE, piece);
    atomic_int first_failure = FP4_OK;
    uint64_t sum = 0;
#pragma omp parallel for num_threads(threads) schedule(dynamic) reduction(+ : sum) \
    if (tensor->concurrent && total > PIECE)
    for (int64_t first = 0; first < total; first += step) {
        if (first_failure) continue;
        const int64_t count = fp4_min(step, total - first);
        fp4_bf16 *values = fp4_resize(NULL, count * sizeof *values);
        fp4_error own;
        const fp4_status status = fp4_stop_is_asked()
                                      ? fp4_fail(&own, FP4_STOPPED, "stopped on a signal")
                                      : tensor->source->read(tensor, first, count, values, &own);
        if (!status) sum += hash_in_pieces(tensor, first, count, piece, values);
        if (status && atomic_compare_exchange_strong(&first_failure, &(int){FP4_OK}, status))
            *err = own;
        fp4_note_activity();
        free(values);
    }
    *checksum += sum;
    return first_failure;
}

static fp4_status hash_fp32(const fp4_tensor *tensor, uint64_t *checksum, fp4_error *err)
{
    const int64_t bytes = fp4_dims_count(&tensor->dims) * (int64_t)sizeof(float);
    float *values = fp4_calloc(bytes, 1);
    const fp4_status status = tensor->source->read_fp32(tensor, values, err);
    *checksum += fp4_hash_piece(tensor, 0, values, bytes);
    free(values);
    return status;
}

/* Rounded to bf16, different codes and scales could look alike. */
static fp4_status hash_quantized(const fp4_argument *argument, int t, uint64_t *checksum,
                                 fp4_error *err)
{
    const fp4_tensor *tensor = &argument->tensors[t];
    const fp4_format format = tensor->stored == FP4_STORED_NVFP4 ? FP4_NVFP4 : FP4_MXFP4;
    const int64_t blocks =
        fp4_dims_rows(&tensor->dims) * fp4_row_blocks(format, fp4_dims_columns(&tensor->dims));
    const int64_t matrices = fp4_max(argument->stacked, 1), codes = fp4_code_bytes(format, blocks);
    const int64_t bytes = matrices * (int64_t)sizeof(float) + codes + blocks;
    float *factors = fp4_calloc(bytes, 1);
    uint8_t *rest = (uint8_t *)(factors + matrices);
    const fp4_status status =
        tensor->source->read_quantized(tensor, FP4_ALL_MATRICES, rest, rest + codes, factors, err);
    *checksum += fp4_hash_piece(tensor, 0, factors, bytes);
    free(factors);
    return status;
}

static fp4_status add_shares(const fp4_layer_plan *layer, bool loaded, bool with_weights,
                             int threads, uint64_t *checksum, fp4_error *err)
{
    fp4_status status = FP4_OK;
    for (fp4_role role = 0; role < FP4_ROLE_COUNT; role++) {
        const fp4_argument *a = &layer->arguments[role];
        for (int t = 0; !status && t < a->count; t++) {
            if (!is_hashed(a, t) || (fp4_is_weights(role) && !with_weights)) continue;
            if (role > FP4_CALIBRATION)
                status = hash_fp32(&a->tensors[t], checksum, err);
            else if (is_quantized(&a->tensors[t]))
                status = hash_quantized(a, t, checksum, err);
            else if (!loaded || a->tensors[t].hashed_by_rows)
                status = hash_bf16(&a->tensors[t], threads, checksum, err);
        }
    }
    return status;
}

fp4_status fp4_checksum_inputs(const fp4_layer_plan *layer, int threads, uint64_t *checksum,
                               fp4_error *err)
{
    *checksum = 0;
    if (!layer->ranks) return add_shares(layer, false, true, threads, checksum, err);
    fp4_arena arena = {0};
    const fp4_expert_spread spread = fp4_plan_spread(layer, 1, &arena);
    const fp4_layer_plan parts[] = {fp4_plan_common(layer),
                                    fp4_plan_share(&spread, 0, &arena).layer};
    fp4_status status = FP4_OK;
    for (int i = 0; !status && i < FP4_COUNT(parts); i++)
        status = add_shares(&parts[i], false, true, threads, checksum, err);
    fp4_arena_free(&arena);
    return status;
}

fp4_status fp4_finish_hashes(const fp4_layer_plan *layer, bool loaded, int threads,
                             fp4_input_hashes *hashes, fp4_error *err)
{
    fp4_status status = add_shares(layer, loaded, true, threads, &hashes->checksum, err);
    /* The weights are most of the data, so their share is found by reading the rest again. */
    if (!status && (layer->settings->save & FP4_SAVE_QUANTIZED)) {
        uint64_t rest = 0;
        status = add_shares(layer, false, false, threads, &rest, err);
        hashes->weights = hashes->checksum - rest;
    }
    return status ? status : fp4_sample_inputs(layer, &hashes->sample, err);
}

void fp4_row_set_hashes(fp4_result_row *row, const fp4_input_hashes *hashes)
{
    if (!hashes->sample) return;
    fp4_hash_format(hashes->checksum, row->input_checksum);
    fp4_hash_format(hashes->sample, row->input_sample);
    if (hashes->weights) fp4_hash_format(hashes->weights, row->weight_checksum);
}

fp4_status fp4_check_layer_files(const fp4_layer_plan *layer, fp4_status status, fp4_error *err)
{
    const fp4_tensor *last = NULL; /* most tensors have the same files as the one before */
    if (status != FP4_OK && status != FP4_ERR_INPUT) return status;
    for (const fp4_argument *a = layer->arguments; a < layer->arguments + FP4_ROLE_COUNT; a++)
        for (const fp4_tensor *own = a->tensors; own < a->tensors + a->count; last = own++) {
            const bool checked = last && last->source == own->source &&
                                 last->first_file == own->first_file &&
                                 last->end_file == own->end_file;
            if (!checked && fp4_tensor_check_files(own, err)) return FP4_ERR_INPUT;
        }
    return status;
}
