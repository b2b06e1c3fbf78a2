#include "runner/plan/sizes.h"

#include "kernels/timing.h"

enum { FLOPS_WORTH_A_BYTE = 1000 };

fp4_problem fp4_layer_problem(const fp4_layer *layer)
{
    return (fp4_problem){.group_count = layer->group_count,
                         .groups = layer->groups,
                         .sides = layer->sides,
                         .activation = layer->settings->activation,
                         .output_type = layer->settings->output_type};
}

static double elements(const fp4_argument *argument)
{
    double count = 0;
    for (int i = 0; i < argument->count; i++)
        count += (double)fp4_dims_count(&argument->tensors[i].dims);
    return count;
}

double fp4_layer_read_bytes(const fp4_layer *layer)
{
    double bytes = 0;
    for (const fp4_argument *a = layer->arguments; a <= layer->arguments + layer->sides; a++)
        for (const fp4_tensor *tensor = a->tensors; tensor < a->tensors + a->count; tensor++)
            if (tensor->source != fp4_random_source())
                bytes += (double)fp4_dims_count(&tensor->dims) * fp4_stored_size(tensor->stored);
    return bytes;
}

double fp4_layer_memory(const fp4_layer *layer)
{
    const fp4_settings *settings = layer->settings;
    const fp4_problem problem = fp4_layer_problem(layer);
    const double bf16 = 2, fp4 = 9.0 / 16, fp32 = 4;
    const double inputs = elements(&layer->arguments[0]);
    const double weights = elements(&layer->arguments[1]) * layer->sides;
    const double outputs = (double)fp4_output_count(&problem);
    /* Both operands as they were read, the weights packed, and the inputs decoded again. */
    double bytes = (inputs + weights) * bf16 + weights * fp4 + inputs * bf16;
    bytes += (double)fp4_output_bytes(&problem);
    if (settings->accuracy) bytes += outputs * fp32;
    if (settings->save & FP4_SAVE_QUANTIZED) bytes += (inputs + weights) * fp4;
    if (settings->timing.baseline) bytes += (weights + outputs * layer->sides) * bf16;
    return bytes;
}

double fp4_layer_effort(const fp4_layer *layer)
{
    const fp4_settings *settings = layer->settings;
    const fp4_problem problem = fp4_layer_problem(layer);
    const double products = settings->recipe_count * (1.0 + (double)settings->timing.repeats);
    return fp4_layer_memory(layer) + products * fp4_problem_flops(&problem) / FLOPS_WORTH_A_BYTE;
}
