#include "runner/plan/plan.h"

enum { FLOPS_WORTH_A_BYTE = 1000, SCRATCH_BYTES = 8 << 20 };

static const double FP4_BYTES = 9.0 / 16; /* of one 4-bit value, with its share of a scale */

static fp4_problem gemm_problem(const fp4_layer_plan *layer, int gemm)
{
    return (fp4_problem){.group_count = layer->group_count,
                         .groups = layer->gemms[gemm].groups,
                         .sides = layer->gemms[gemm].sides,
                         .activation = layer->settings->activation,
                         .output_type = layer->settings->output_type};
}

double fp4_layer_read_bytes(const fp4_layer_plan *layer)
{
    double bytes = 0;
    for (const fp4_argument *a = layer->arguments; a < layer->arguments + FP4_ROLE_COUNT; a++)
        for (const fp4_tensor *tensor = a->tensors; !a->second && tensor < a->tensors + a->count;
             tensor++) {
            const int size = fp4_stored_size(tensor->stored);
            if (!tensor->source->is_made_up)
                bytes += (double)fp4_dims_count(&tensor->dims) * (size ? size : FP4_BYTES);
        }
    return bytes;
}

static double gemm_memory(const fp4_layer_plan *layer, int gemm)
{
    const fp4_settings *settings = layer->settings;
    const fp4_problem problem = gemm_problem(layer, gemm);
    const double bf16 = 2, fp32 = 4, outputs = (double)fp4_output_count(&problem);
    double inputs = 0, weights = 0;
    for (const fp4_group *group = problem.groups; group < problem.groups + problem.group_count;
         group++) {
        inputs += (double)group->m * (double)group->k;
        weights += (double)group->n * (double)group->k * problem.sides;
    }
    /* Both operands in bf16 as they were read, the packed weights, and a decoded copy of the
     * inputs. */
    double bytes = (inputs + weights) * bf16 + weights * FP4_BYTES + inputs * bf16;
    bytes += settings->topk_ids ? outputs * fp32 : (double)fp4_output_bytes(&problem);
    if (settings->transposed || settings->gate_up_order == FP4_INTERLEAVED) bytes += weights * bf16;
    if (settings->accuracy) bytes += outputs * fp32;
    if (settings->accuracy || (settings->save & FP4_SAVE_QUANTIZED))
        bytes += (inputs + weights) * FP4_BYTES;
    if (settings->timing.baseline) bytes += (weights + outputs * problem.sides) * bf16;
    return bytes;
}

/* What the shares of an estimate add: each has its kernels' scratch, and at least one expert. A
 * row may have its token sent, received and unpacked, and its sum made and sent back. */
static double shares_memory(const fp4_layer_plan *layer)
{
    const fp4_settings *settings = layer->settings;
    if (layer->ranks <= 1) return 0;
    double expert = 0;
    for (const fp4_gemm_plan *own = layer->gemms; own < layer->gemms + layer->gemm_count; own++)
        expert += (2 + FP4_BYTES) * own->sides * (double)own->groups->n * (double)own->groups->k;
    const double row =
        6.0 * (double)layer->gemms->groups->k + 8.0 * (double)fp4_last_gemm(layer)->groups->n;
    const int passes = settings->accuracy || settings->timing.repeats > 0 ? 2 : 1;
    return passes * (row * (double)layer->routing.rows + (double)layer->ranks * SCRATCH_BYTES) +
           expert * (double)fp4_max(layer->ranks - layer->group_count, 0);
}

double fp4_layer_memory(const fp4_layer_plan *layer)
{
    return gemm_memory(layer, 0) + (layer->gemm_count > 1 ? gemm_memory(layer, 1) : 0) +
           (layer->settings->estimate.ranks ? shares_memory(layer) : 0);
}

double fp4_layer_cost(const fp4_layer_plan *layer)
{
    const fp4_settings *settings = layer->settings;
    const fp4_gemm_plan *gemm = layer->gemms;
    const double runs = settings->recipe_count * (1.0 + (double)settings->timing.repeats);
    double flops = 0;
    for (const fp4_group *group = gemm->groups; group < gemm->groups + layer->group_count; group++)
        flops += 2.0 * gemm->sides * (double)group->m * (double)group->n * (double)group->k;
    return fp4_layer_memory(layer) + runs * flops / FLOPS_WORTH_A_BYTE;
}
