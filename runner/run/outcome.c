#include "runner/run/outcome.h"

fp4_outcome *fp4_outcome_new(const fp4_rank_context *rank_ctx, const fp4_item *item)
{
    fp4_outcome *outcome = fp4_calloc(1, sizeof *outcome);
    *outcome = (fp4_outcome){.item = item, .pool.device = &rank_ctx->device};
    fp4_item_row(item, &outcome->row);
    fp4_row_set_rank(&outcome->row, &rank_ctx->ranks[rank_ctx->world.rank]);
    return outcome;
}

static const double *thinned(double *samples, int64_t count, int64_t kept)
{
    for (int64_t i = 0; i < kept; i++) samples[i] = samples[i * count / kept];
    return samples;
}

static const void *source_of(fp4_outcome *outcome, const fp4_pass *pass, const fp4_dataset *dataset)
{
    const fp4_layer_plan *layer = outcome->item->layer;
    const fp4_role role = dataset->argument;
    const fp4_quantized *from =
        role == FP4_INPUT ? &pass->inputs[0] : &pass->weights[role == FP4_DOWN];
    const int index = fp4_matrix_index(layer, role, dataset->tensor);
    const int64_t repeats = layer->settings->timing.repeats;
    switch (dataset->kind) {
    case FP4_DATASET_OUTPUT:
        return (char *)outcome->output + fp4_last_gemm(layer)->groups[index].output *
                                             fp4_type_size(layer->settings->output_type);
    case FP4_DATASET_CODES: return fp4_host_matrix(&from->bytes, index).codes;
    case FP4_DATASET_SCALES: return fp4_host_matrix(&from->bytes, index).scales;
    case FP4_DATASET_TENSOR_SCALE: return from->tensor_scales + index;
    case FP4_DATASET_AMAX: return from->amax + index;
    case FP4_DATASET_MIDDLE_AMAX: return pass->inputs[1].amax;
    case FP4_DATASET_GEMM_SAMPLES:
        return thinned(outcome->samples[0], repeats, dataset->dims.size[0]);
    case FP4_DATASET_BASELINE_SAMPLES:
        return thinned(outcome->samples[1], repeats, dataset->dims.size[0]);
    case FP4_DATASET_TRACE: return outcome->trace;
    case FP4_DATASET_GROUPS: return outcome->groups;
    case FP4_DATASET_SHARES: return outcome->shares;
    case FP4_DATASET_TRAFFIC: return outcome->traffic;
    case FP4_DATASET_PLACEMENT: return outcome->placement;
    }
    return NULL;
}

void fp4_outcome_pack(fp4_outcome *outcome, const fp4_pass *pass)
{
    outcome->output = pass->output;
    outcome->on_device = !fp4_is_gathered(pass->loaded);
    fp4_dataset *datasets = fp4_item_datasets(outcome->item, &outcome->payload_count);
    outcome->payloads =
        fp4_arena_array(&outcome->arena, outcome->payload_count, sizeof(fp4_payload));
    for (int i = 0; i < outcome->payload_count; i++) {
        const fp4_dataset_kind kind = datasets[i].kind;
        outcome->payloads[i] = (fp4_payload){
            .kind = kind,
            .from = source_of(outcome, pass, &datasets[i]),
            .on_device = outcome->on_device && kind <= FP4_DATASET_SCALES,
            .bytes = fp4_dataset_bytes(&datasets[i]),
        };
    }
    free(datasets);
}

void fp4_outcome_free(fp4_outcome *outcome)
{
    fp4_pool_release(&outcome->pool);
    fp4_arena_free(&outcome->arena);
    fp4_tempfile_release(&outcome->tempfile);
    free(outcome);
}
