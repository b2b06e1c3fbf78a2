#include "runner/run/outcome.h"

fp4_outcome *fp4_outcome_new(const fp4_station *station, const fp4_item *item)
{
    fp4_outcome *outcome = fp4_calloc(1, sizeof *outcome);
    *outcome = (fp4_outcome){.item = item, .pool.device = &station->device};
    fp4_item_row(item, &outcome->row);
    fp4_row_sign(&outcome->row, &station->ranks[station->world.rank]);
    return outcome;
}

/* The maxima of a tensor's matrices from the `first`, or their tensor scales. */
static const float *scalars(fp4_outcome *outcome, const fp4_dataset *dataset,
                            const fp4_conversion *from, int first)
{
    const int64_t count = fp4_dims_count(&dataset->dims);
    float *values = fp4_arena_array(&outcome->arena, count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = dataset->part == FP4_PART_AMAX ? from->amax[first + i]
                                                   : from->result.matrices[first + i].tensor.decode;
    return values;
}

static const double *thinned(double *samples, int64_t count, int64_t kept)
{
    for (int64_t i = 0; i < kept; i++) samples[i] = samples[i * count / kept];
    return samples;
}

static const void *source_of(fp4_outcome *outcome, const fp4_pass *pass, const fp4_dataset *dataset)
{
    const fp4_layer *layer = outcome->item->layer;
    const fp4_role role = dataset->argument;
    const fp4_conversion *from =
        role == FP4_INPUT ? &pass->input : &pass->weights[role == FP4_DOWN];
    const int index = fp4_matrix_index(layer, role, dataset->tensor);
    const int64_t repeats = layer->settings->timing.repeats;
    switch (dataset->part) {
    case FP4_PART_OUTPUT:
        return (char *)outcome->output + fp4_last_stage(layer)->groups[index].output *
                                             fp4_type_size(layer->settings->output_type);
    case FP4_PART_CODES: return from->result.matrices[index].codes;
    case FP4_PART_SCALES: return from->result.matrices[index].scales;
    case FP4_PART_TENSOR_SCALE:
    case FP4_PART_AMAX: return scalars(outcome, dataset, from, index);
    case FP4_PART_MIDDLE_AMAX: return pass->middle.amax;
    case FP4_PART_GEMM_SAMPLES: return thinned(outcome->samples[0], repeats, dataset->dims.size[0]);
    case FP4_PART_BASELINE_SAMPLES:
        return thinned(outcome->samples[1], repeats, dataset->dims.size[0]);
    case FP4_PART_TRACE: return outcome->trace;
    case FP4_PART_GROUPS: return outcome->groups;
    }
    return NULL;
}

void fp4_outcome_pack(fp4_outcome *outcome, const fp4_pass *pass)
{
    outcome->output = pass->output;
    outcome->on_device = !fp4_is_streamed(pass->how.loaded);
    fp4_dataset *datasets = fp4_item_datasets(outcome->item, &outcome->payload_count);
    outcome->payloads =
        fp4_arena_array(&outcome->arena, outcome->payload_count, sizeof(fp4_payload));
    for (int i = 0; i < outcome->payload_count; i++) {
        const fp4_part part = datasets[i].part;
        outcome->payloads[i] = (fp4_payload){
            .part = part,
            .from = source_of(outcome, pass, &datasets[i]),
            .on_device = outcome->on_device && part <= FP4_PART_SCALES,
            .bytes = fp4_dataset_bytes(&datasets[i]),
        };
    }
    free(datasets);
}

void fp4_outcome_free(fp4_outcome *outcome)
{
    fp4_pool_release(&outcome->pool);
    fp4_arena_free(&outcome->arena);
    fp4_spool_release(&outcome->spool);
    free(outcome);
}
