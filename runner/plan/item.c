#include "runner/plan/item.h"

#include <assert.h>

#include "runner/plan/plan.h"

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

static void add_quantized(list *out, const fp4_layer_plan *layer, const fp4_named_recipe *recipe,
                          fp4_role a, int t)
{
    const fp4_argument *argument = &layer->arguments[a];
    const fp4_recipe *own = a == FP4_INPUT ? recipe->inputs : recipe->weights;
    if (!fp4_recipe_is_fp4(own)) return;
    const fp4_format format = own->format;
    const fp4_dims dims = fp4_argument_dims(argument, t);
    const int64_t blocks =
        fp4_row_blocks(format, fp4_round_up(fp4_dims_columns(&dims), fp4_max(recipe->hadamard, 1)));
    const fp4_dims codes = fp4_dims_with_columns(dims, fp4_code_bytes(format, blocks));
    const fp4_dims each = argument->stacked ? vector(argument->stacked) : (fp4_dims){0};
    add(out, (fp4_dataset){FP4_DATASET_CODES, a, t, FP4_ELEMENT_BYTE, codes});
    add(out, (fp4_dataset){FP4_DATASET_SCALES, a, t, FP4_ELEMENT_BYTE,
                           fp4_dims_with_columns(dims, blocks)});
    add(out, (fp4_dataset){FP4_DATASET_TENSOR_SCALE, a, t, FP4_ELEMENT_FP32, each});
    add(out, (fp4_dataset){FP4_DATASET_AMAX, a, t, FP4_ELEMENT_FP32, each});
}

static void add_exchange(list *out, const fp4_layer_plan *layer)
{
    const fp4_dims square = {2, {layer->ranks, layer->ranks}};
    add(out, (fp4_dataset){FP4_DATASET_SHARES, 0, 0, FP4_ELEMENT_SHARE_ROW, vector(layer->ranks)});
    add(out, (fp4_dataset){FP4_DATASET_TRAFFIC, 0, 0, FP4_ELEMENT_INT64, square});
    add(out,
        (fp4_dataset){FP4_DATASET_PLACEMENT, 0, 0, FP4_ELEMENT_INT64, vector(layer->group_count)});
}

int fp4_trace_points(const fp4_settings *settings)
{
    enum { EACH_SECOND = 4, MAX_POINTS = 600 };
    return 2 * (int)fmin(ceil(settings->timing.duration * EACH_SECOND / 2), MAX_POINTS / 2.0);
}

fp4_dataset *fp4_item_datasets(const fp4_item *item, int *count)
{
    const fp4_layer_plan *layer = item->layer;
    const fp4_settings *settings = layer->settings;
    const fp4_dims samples = vector(fp4_min(settings->timing.repeats, FP4_MAX_SAMPLES));
    list out = {0};
    for (int t = 0; (fp4_item_saves(item) & FP4_SAVE_OUTPUT) && t < layer->arguments[0].count; t++)
        add(&out, (fp4_dataset){FP4_DATASET_OUTPUT, 0, t, settings->output_type,
                                fp4_layer_output_dims(layer, t)});
    for (fp4_role a = FP4_INPUT; (fp4_item_saves(item) & FP4_SAVE_QUANTIZED) && a <= FP4_DOWN; a++)
        for (int t = 0; t < layer->arguments[a].count; t++)
            add_quantized(&out, layer, item->recipe, a, t);
    const fp4_argument *input = &layer->arguments[FP4_INPUT];
    if ((fp4_item_saves(item) & FP4_SAVE_QUANTIZED) && layer->gemm_count > 1)
        add(&out, (fp4_dataset){FP4_DATASET_MIDDLE_AMAX, 0, 0, FP4_ELEMENT_FP32,
                                input->per_group ? vector(input->count) : (fp4_dims){0}});
    if (settings->timing.repeats > 0)
        add(&out, (fp4_dataset){FP4_DATASET_GEMM_SAMPLES, 0, 0, FP4_ELEMENT_FP64, samples});
    if (settings->timing.baseline)
        add(&out, (fp4_dataset){FP4_DATASET_BASELINE_SAMPLES, 0, 0, FP4_ELEMENT_FP64, samples});
    if (settings->timing.duration > 0)
        add(&out, (fp4_dataset){FP4_DATASET_TRACE, 0, 0, FP4_ELEMENT_TRACE_ROW,
                                vector(fp4_trace_points(settings))});
    if (layer->grouped && item->variant == 0)
        add(&out, (fp4_dataset){FP4_DATASET_GROUPS, 0, 0, FP4_ELEMENT_GROUP_ROW,
                                vector(layer->group_count)});
    if (layer->ranks) add_exchange(&out, layer);
    *count = out.count;
    return out.datasets;
}

int64_t fp4_dataset_bytes(const fp4_dataset *dataset)
{
    return fp4_dims_count(&dataset->dims) * fp4_element_size(dataset->element);
}

char *fp4_dataset_path(const fp4_item *item, const fp4_dataset *dataset)
{
    static const char *const leaves[] = {
        [FP4_DATASET_CODES] = "codes",
        [FP4_DATASET_SCALES] = "scales",
        [FP4_DATASET_TENSOR_SCALE] = "tensor_scale",
        [FP4_DATASET_AMAX] = "amax",
        [FP4_DATASET_GEMM_SAMPLES] = "gemm_us",
        [FP4_DATASET_BASELINE_SAMPLES] = "baseline_us",
        [FP4_DATASET_TRACE] = "trace",
        [FP4_DATASET_SHARES] = "shares",
        [FP4_DATASET_TRAFFIC] = "traffic",
        [FP4_DATASET_PLACEMENT] = "placement",
    };
    const fp4_layer_plan *layer = item->layer;
    const char *name = layer->settings->name, *under = item->recipe->name;
    const fp4_argument *argument = &layer->arguments[dataset->argument];
    char index[16] = "";
    if (argument->per_group) snprintf(index, sizeof index, "/%d", dataset->tensor);
    switch (dataset->kind) {
    case FP4_DATASET_OUTPUT: return fp4_text("/outputs/%s/%s%s", name, under, index);
    case FP4_DATASET_MIDDLE_AMAX: return fp4_text("/quantized/%s/%s/middle/amax", name, under);
    case FP4_DATASET_GROUPS: return fp4_text("/groups/%s/%s", name, under);
    case FP4_DATASET_GEMM_SAMPLES:
    case FP4_DATASET_BASELINE_SAMPLES:
    case FP4_DATASET_SHARES:
    case FP4_DATASET_TRAFFIC:
    case FP4_DATASET_PLACEMENT:
    case FP4_DATASET_TRACE: {
        char *group = fp4_timings_path(name, under, item->variant);
        char *path = fp4_text("%s/%s", group, leaves[dataset->kind]);
        free(group);
        return path;
    }
    default:
        return fp4_text("/quantized/%s/%s/%s%s/%s", name, under, argument->role, index,
                        leaves[dataset->kind]);
    }
}

enum { LONGEST_CONVERSION = sizeof "calibration rounded to bf16 from nvfp4" };

static const char note_texts[FP4_NOTE_COUNT][50] = {
    [FP4_NOTE_PRE_QUANT_SCALE] = "input multiplied by pre_quant_scale",
    [FP4_NOTE_UNUSED_INPUT_SCALE] = "the checkpoint's input scale is not used",
    [FP4_NOTE_UNUSED_DOWN_SCALE] = "the checkpoint's input scale for down is not used",
    [FP4_NOTE_OTHER_KERNEL] = "the requested kernel does not take these values",
    [FP4_NOTE_PIECES] = "ran in pieces, for want of memory",
    [FP4_NOTE_DYNAMIC_FALLBACK] = "dynamic scale where calibration was empty",
    [FP4_NOTE_HELD_OUT] = "errors are of the last eighth of the tokens",
    [FP4_NOTE_ESTIMATE] = "the layer's time is an estimate from one device",
    [FP4_NOTE_NO_TOKENS] = "nearest rounding where GPTQ had no tokens",
    [FP4_NOTE_FEW_TOKENS] = "more damping where GPTQ had fewer tokens than K",
    [FP4_NOTE_DEAD_CHANNELS] = "nearest rounding where GPTQ saw a dead channel",
    [FP4_NOTE_NOT_FACTORED] = "nearest rounding where GPTQ could not factor",
};

static_assert(FP4_ROLE_COUNT * (LONGEST_CONVERSION + sizeof ";") +
                      FP4_NOTE_COUNT * (sizeof *note_texts + sizeof ";") <=
                  sizeof(fp4_result_row){0}.notes,
              "`notes` must have room for all notes at once");

static void append_note(fp4_result_row *row, const char *text, int most_bytes)
{
    const size_t used = strlen(row->notes);
    snprintf(row->notes + used, sizeof row->notes - used, "%s%.*s", used ? "; " : "", most_bytes,
             text);
}

void fp4_row_note(fp4_result_row *row, fp4_note note)
{
    append_note(row, note_texts[note], sizeof *note_texts);
}

static const char *conversion_note(const fp4_layer_plan *layer, const fp4_named_recipe *recipe,
                                   fp4_role role, fp4_stored stored)
{
    if (stored == FP4_STORED_BITS) return "taken as bf16";
    const bool prequantized =
        fp4_is_weights(role) && fp4_runs_prequantized(layer, role == FP4_DOWN, recipe);
    return prequantized ? "run as stored, in" : "rounded to bf16 from";
}

/* Says which tensors were rounded, assumed to be bf16, or quantized already. */
static void write_notes(const fp4_layer_plan *layer, const fp4_named_recipe *recipe,
                        fp4_result_row *row)
{
    for (fp4_role role = FP4_INPUT; role < FP4_ROLE_COUNT; role++) {
        const fp4_argument *a = &layer->arguments[role];
        fp4_stored stored = FP4_STORED_BF16;
        for (int t = 0; t < a->count && stored == FP4_STORED_BF16; t++)
            stored = a->tensors[t].stored;
        const bool stays_fp32 = role > FP4_CALIBRATION && stored != FP4_STORED_BITS;
        if (stored == FP4_STORED_BF16 || stays_fp32 || a->second) continue;
        char note[LONGEST_CONVERSION];
        snprintf(note, sizeof note, "%s %s %s", a->setting,
                 conversion_note(layer, recipe, role, stored), fp4_stored_name(stored));
        append_note(row, note, sizeof note);
    }
    if (layer->arguments[FP4_INPUT].tensors->column_factors)
        fp4_row_note(row, FP4_NOTE_PRE_QUANT_SCALE);
    if (layer->gemms[0].stored_amax > 0 && !recipe->input_amax &&
        fp4_recipe_scales_tensors(recipe->inputs))
        fp4_row_note(row, FP4_NOTE_UNUSED_INPUT_SCALE);
    if (layer->gemms[1].stored_amax > 0 && !recipe->middle_amax &&
        fp4_recipe_scales_tensors(recipe->inputs))
        fp4_row_note(row, FP4_NOTE_UNUSED_DOWN_SCALE);
    if (fp4_holds_tokens_out(layer, recipe)) fp4_row_note(row, FP4_NOTE_HELD_OUT);
    if (row->estimated > 0) fp4_row_note(row, FP4_NOTE_ESTIMATE);
}

static void write_sizes(const fp4_layer_plan *layer, fp4_result_row *row)
{
    const fp4_group *groups = layer->gemms[0].groups;
    row->groups = layer->group_count;
    row->m = row->n = row->k = row->empty_groups = 0;
    for (const fp4_group *group = groups; group < groups + layer->group_count; group++) {
        row->m += group->m;
        row->n = fp4_max(row->n, group->n);
        row->k = fp4_max(row->k, group->k);
        row->empty_groups += group->m == 0;
    }
    row->tokens = layer->settings->topk_ids ? layer->routing.tokens : row->m;
}

void fp4_item_row(const fp4_item *item, fp4_result_row *row)
{
    static const char *const saved[] = {"", "output", "quantized", "output,quantized"};
    const fp4_layer_plan *layer = item->layer;
    const fp4_settings *settings = layer->settings;
    const fp4_named_recipe *own = item->recipe;
    fp4_row_clear(row);
    FP4_SET_TEXT(row->layer, settings->name);
    FP4_SET_TEXT(row->recipe, own->name);
    FP4_SET_TEXT(row->op, fp4_op_names[settings->op]);
    const bool prequantized = fp4_runs_prequantized(layer, 0, own);
    FP4_SET_TEXT(row->weight_recipe,
                 (prequantized ? &fp4_recipes[own->weights->format] : own->weights)->name);
    FP4_SET_TEXT(row->input_recipe, own->inputs->name);
    row->hadamard = own->hadamard;
    row->shared_scale = own->shared_scale && !prequantized && layer->gemms[0].sides == 2;
    if (item->kernel) FP4_SET_TEXT(row->requested_kernel, item->kernel);
    FP4_SET_TEXT(row->saved, saved[fp4_item_saves(item)]);
    row->replica = item->replica;
    row->variant = item->variant;
    row->attempts = row->interruptions = 0;
    if (settings->accept.enabled) FP4_SET_TEXT(row->verdict, FP4_PENDING);
    if (layer->ranks) row->estimated = settings->estimate.ranks > 0;
    write_sizes(layer, row);
    write_notes(layer, own, row);
    fp4_hash_format(fp4_fingerprint(item), row->fingerprint);
    fp4_hash_format(fp4_settings_checksum(item), row->settings_checksum);
}
