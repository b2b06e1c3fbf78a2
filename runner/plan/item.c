#include "runner/plan/item.h"

#include "runner/plan/fingerprint.h"
#include "runner/plan/layer.h"

typedef struct {
    fp4_dataset *datasets;
    int count;
} list;

static void add(list *out, fp4_dataset dataset)
{
    out->datasets = fp4_grow(out->datasets, out->count, sizeof dataset);
    out->datasets[out->count++] = dataset;
}

static fp4_dims vector(int64_t size)
{
    return (fp4_dims){.rank = 1, .size = {size}};
}

static void add_quantized(list *out, const fp4_layer *layer, fp4_format format, int a, int t)
{
    const fp4_argument *argument = &layer->arguments[a];
    const fp4_dims dims = argument->tensors[t].dims;
    const int64_t blocks = fp4_row_blocks(format, fp4_dims_columns(&dims));
    const fp4_dims codes = fp4_dims_with_columns(dims, fp4_code_bytes(format, blocks));
    const fp4_dims each = argument->stacked ? vector(argument->stacked) : (fp4_dims){0};
    add(out, (fp4_dataset){FP4_PART_CODES, a, t, FP4_ELEMENT_BYTE, codes});
    add(out, (fp4_dataset){FP4_PART_SCALES, a, t, FP4_ELEMENT_BYTE,
                           fp4_dims_with_columns(dims, blocks)});
    add(out, (fp4_dataset){FP4_PART_TENSOR_SCALE, a, t, FP4_ELEMENT_FP32, each});
    add(out, (fp4_dataset){FP4_PART_AMAX, a, t, FP4_ELEMENT_FP32, each});
}

fp4_dataset *fp4_item_datasets(const fp4_layer *layer, int recipe, int *count)
{
    const fp4_settings *settings = layer->settings;
    const fp4_dims samples = vector(fp4_min(settings->timing.repeats, FP4_MOST_SAMPLES));
    list out = {0};
    for (int t = 0; (settings->save & FP4_SAVE_OUTPUT) && t < layer->arguments[0].count; t++)
        add(&out, (fp4_dataset){FP4_PART_OUTPUT, 0, t, settings->output_type,
                                fp4_layer_output_dims(layer, t)});
    for (int a = 0; (settings->save & FP4_SAVE_QUANTIZED) && a <= layer->sides; a++)
        for (int t = 0; t < layer->arguments[a].count; t++)
            add_quantized(&out, layer, settings->recipes[recipe].base->format, a, t);
    if (settings->timing.repeats > 0)
        add(&out, (fp4_dataset){FP4_PART_GEMM_SAMPLES, 0, 0, FP4_ELEMENT_FP64, samples});
    if (settings->timing.baseline)
        add(&out, (fp4_dataset){FP4_PART_BASELINE_SAMPLES, 0, 0, FP4_ELEMENT_FP64, samples});
    if (layer->grouped)
        add(&out, (fp4_dataset){FP4_PART_GROUPS, 0, 0, FP4_ELEMENT_GROUP_ROW,
                                vector(layer->group_count)});
    *count = out.count;
    return out.datasets;
}

int64_t fp4_dataset_bytes(const fp4_dataset *dataset)
{
    return fp4_dims_count(&dataset->dims) * fp4_element_size(dataset->element);
}

char *fp4_dataset_path(const fp4_layer *layer, int recipe, const fp4_dataset *dataset)
{
    static const char *const leaves[] = {
        [FP4_PART_CODES] = "codes",
        [FP4_PART_SCALES] = "scales",
        [FP4_PART_TENSOR_SCALE] = "tensor_scale",
        [FP4_PART_AMAX] = "amax",
        [FP4_PART_GEMM_SAMPLES] = "gemm_us",
        [FP4_PART_BASELINE_SAMPLES] = "baseline_us",
    };
    const char *name = layer->settings->name, *under = layer->settings->recipes[recipe].name;
    const fp4_argument *argument = &layer->arguments[dataset->argument];
    char index[16] = "";
    if (argument->per_group) snprintf(index, sizeof index, "/%d", dataset->tensor);
    switch (dataset->part) {
    case FP4_PART_OUTPUT: return fp4_text("/outputs/%s/%s%s", name, under, index);
    case FP4_PART_GROUPS: return fp4_text("/groups/%s/%s", name, under);
    case FP4_PART_GEMM_SAMPLES:
    case FP4_PART_BASELINE_SAMPLES:
        return fp4_text("/timings/%s/%s/%s", name, under, leaves[dataset->part]);
    default:
        return fp4_text("/quantized/%s/%s/%s%s/%s", name, under, argument->role, index,
                        leaves[dataset->part]);
    }
}

/* Says which arguments were not stored as bf16. */
static void write_notes(const fp4_layer *layer, char *notes, size_t size)
{
    for (const fp4_argument *a = layer->arguments; a <= layer->arguments + layer->sides; a++) {
        fp4_stored stored = FP4_STORED_BF16;
        for (int t = 0; t < a->count && stored == FP4_STORED_BF16; t++)
            stored = a->tensors[t].stored;
        if (stored == FP4_STORED_BF16) continue;
        const size_t used = strlen(notes);
        snprintf(notes + used, size - used, "%s%s %s %s", used ? "; " : "", a->role,
                 stored == FP4_STORED_BITS ? "taken as bf16" : "rounded to bf16 from",
                 fp4_stored_name(stored));
    }
}

void fp4_item_row(const fp4_layer *layer, int recipe, fp4_row *row)
{
    const fp4_settings *settings = layer->settings;
    fp4_row_clear(row);
    FP4_SET_TEXT(row->layer, settings->name);
    FP4_SET_TEXT(row->recipe, settings->recipes[recipe].name);
    FP4_SET_TEXT(row->op, fp4_op_names[settings->op]);
    row->groups = layer->group_count;
    row->m = row->n = row->k = row->replica = row->attempts = 0;
    for (const fp4_group *group = layer->groups; group < layer->groups + layer->group_count;
         group++) {
        row->m += group->m;
        row->n = fp4_max(row->n, group->n);
        row->k = fp4_max(row->k, group->k);
    }
    write_notes(layer, row->notes, sizeof row->notes);
    fp4_hash_format(fp4_fingerprint(layer, recipe), row->fingerprint);
}
