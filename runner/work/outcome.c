#include "runner/work/outcome.h"

#include "runner/work/load.h"

fp4_outcome *fp4_outcome_new(const fp4_device *device, const fp4_layer *layer, int recipe)
{
    fp4_outcome *outcome = fp4_calloc(1, sizeof *outcome);
    *outcome = (fp4_outcome){.layer = layer, .recipe = recipe, .pool.device = device};
    fp4_item_row(layer, recipe, &outcome->row);
    outcome->row.attempts = 1;
    FP4_SET_TEXT(outcome->row.backend, device->backend->name);
    return outcome;
}

/* The maxima of a tensor's matrices, or the tensor scales that follow from them. */
static const float *scalars(fp4_outcome *outcome, fp4_format format, const fp4_dataset *dataset,
                            const fp4_range *ranges)
{
    const int64_t count = fp4_dims_count(&dataset->dims);
    float *values = fp4_arena_array(&outcome->arena, count, sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        const float amax = fp4_from_bf16(ranges[i].amax);
        values[i] = dataset->part == FP4_PART_AMAX ? amax : fp4_tensor_scale(format, amax);
    }
    return values;
}

static const double *thinned(double *samples, int64_t count, int64_t kept)
{
    for (int64_t i = 0; i < kept; i++) samples[i] = samples[i * count / kept];
    return samples;
}

static const void *source_of(fp4_outcome *outcome, const fp4_problem *problem,
                             const fp4_dataset *dataset)
{
    const fp4_operand *operand = dataset->argument ? &problem->weights : &problem->inputs;
    const int index = fp4_matrix_index(outcome->layer, dataset->argument, dataset->tensor);
    const fp4_matrix *matrix = &operand->matrices[index];
    const uint8_t *canonical = outcome->quantized[dataset->argument > 0];
    const int64_t repeats = outcome->layer->settings->timing.repeats;
    switch (dataset->part) {
    case FP4_PART_OUTPUT:
        return (char *)outcome->output +
               problem->groups[index].output * fp4_type_size(problem->output_type);
    case FP4_PART_CODES: return canonical + fp4_codes_at(problem->format, matrix, 0);
    case FP4_PART_SCALES: return canonical + fp4_scales_at(problem->format, operand, matrix, 0);
    case FP4_PART_TENSOR_SCALE:
    case FP4_PART_AMAX: return scalars(outcome, problem->format, dataset, &operand->ranges[index]);
    case FP4_PART_GEMM_SAMPLES: return thinned(outcome->samples[0], repeats, dataset->dims.size[0]);
    case FP4_PART_BASELINE_SAMPLES:
        return thinned(outcome->samples[1], repeats, dataset->dims.size[0]);
    case FP4_PART_GROUPS: return outcome->groups;
    }
    return NULL;
}

void fp4_outcome_pack(fp4_outcome *outcome, const fp4_problem *problem)
{
    fp4_dataset *datasets =
        fp4_item_datasets(outcome->layer, outcome->recipe, &outcome->payload_count);
    outcome->payloads =
        fp4_arena_array(&outcome->arena, outcome->payload_count, sizeof(fp4_payload));
    for (int i = 0; i < outcome->payload_count; i++) {
        const fp4_part part = datasets[i].part;
        outcome->payloads[i] = (fp4_payload){
            .part = part,
            .from = source_of(outcome, problem, &datasets[i]),
            .on_device =
                part == FP4_PART_OUTPUT || part == FP4_PART_CODES || part == FP4_PART_SCALES,
            .bytes = fp4_dataset_bytes(&datasets[i]),
        };
    }
    free(datasets);
}

void fp4_outcome_free(fp4_outcome *outcome)
{
    fp4_pool_release(&outcome->pool);
    fp4_arena_free(&outcome->arena);
    free(outcome);
}
